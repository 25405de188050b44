//! The host's watch for stalls, as a client sees it.

use std::time::Instant;

use anyhow::{Context, Result};
use perfmon_plugin::Code;
use perfmon_plugin::internal::snapshot::samples::Address;
use perfmon_plugin::internal::snapshot::stalls::{HIGHEST_THRESHOLD, Stalls};

use crate::live::OwnRun;
use crate::profile::files::HostFiles;
use crate::profile::symbols::Symbols;
use crate::profile::text;

/// Reads a threshold.
pub fn threshold(text: &str) -> Result<u32, String> {
    let text = text.trim().to_lowercase();
    let number = text.trim_end_matches("us").trim_end_matches("µs").parse();
    match number {
        Ok(over @ 1..=HIGHEST_THRESHOLD) => Ok(over),
        _ => Err(format!(
            "give whole microseconds, from 1 to {HIGHEST_THRESHOLD}"
        )),
    }
}

/// Keeps a watch on for as long as this connection lasts. It joins one that is on already, and then
/// gives the host's remark if that has another threshold.
pub fn start(run: &mut OwnRun, over: Option<u32>) -> Result<Option<String>> {
    let over = over.map_or(String::new(), |over| format!("over {over}"));
    let answer = run.command(&format!("perfmon watch stalls {over}"))?;
    Ok(answer.lines().next().map(String::from))
}

/// The same for a command that was not asked for stalls, and so must disturb no other CPU for them.
pub fn start_light(run: &mut OwnRun) -> Result<()> {
    run.command("perfmon watch stalls light")?;
    Ok(())
}

/// What the watch has kept, with these options of `show stalls`. None if there is no watch.
pub fn ask(run: &mut OwnRun, options: &str) -> Result<Option<Stalls>> {
    parse(run.command(&command(options)))
}

pub fn command(options: &str) -> String {
    format!("show perfmon stalls json {options}")
}

pub fn parse(answer: Result<String, perfmon_plugin::Error>) -> Result<Option<Stalls>> {
    match answer {
        Err(error) if error.code() == Code::State => Ok(None),
        answer => serde_json::from_str(&answer?).context("cannot read the host's stalls"),
    }
}

/// The moment from which a program wants the stalls.
pub struct Since(Stalls, Instant);

impl Since {
    pub fn now(run: &mut OwnRun) -> Result<Self> {
        Ok(Self(
            ask(run, "last 0")?.unwrap_or_default(),
            Instant::now(),
        ))
    }

    /// Only the sums of those since then.
    pub fn sums(&self, run: &mut OwnRun) -> Result<Option<Stalls>> {
        let mut now = ask(run, "last 0")?;
        now.iter_mut().for_each(|now| now.subtract(&self.0));
        Ok(now)
    }

    /// Those since then, with their functions. None if no watch was on in that time.
    pub fn stalls(&self, run: &mut OwnRun) -> Result<Option<Stalls>> {
        let seconds = self.1.elapsed().as_secs_f64();
        let was_on = |now: &Stalls| now.seconds_since_end.is_none_or(|off| off < seconds);
        Ok(ask(run, "")?.filter(was_on).map(|mut stalls| {
            stalls.subtract(&self.0);
            name_code(&mut stalls, run);
            stalls
        }))
    }
}

/// Gives each instruction its function and line, where its file has those, and in the C library its caller.
pub fn name_code(stalls: &mut Stalls, run: &OwnRun) {
    let mut symbols = Symbols::new(HostFiles::of(run.client()));
    for code in stalls
        .stalls
        .iter_mut()
        .filter_map(|stall| stall.code.as_mut())
    {
        let module = symbols.add_module(&code.module);
        let found = symbols.code(Address::new(module, code.offset));
        code.place = found.own_frame().map(|frame| {
            let line = frame.place().map(|line| line + " in ");
            let holder = Some(found.symbol()).filter(|symbol| *symbol != frame.function);
            let holder = holder.map(|symbol| format!(", inlined in {symbol}"));
            line.unwrap_or_default() + &frame.function + &holder.unwrap_or_default()
        });
        if let Some(caller) = code
            .stack
            .take()
            .and_then(|stack| symbols.hosts_caller(&stack.0, &stack.1))
        {
            let callee = found
                .own_frame()
                .map_or(found.symbol(), |frame| frame.function.clone());
            code.place = Some(format!(
                "{callee}, called from {}",
                text::describe(&caller, true)
            ));
        }
    }
}
