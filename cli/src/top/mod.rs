//! `perfmon top`: a live view of the last interval.

mod draw;
mod functions;
mod table;
mod terminal;
mod view;

use std::io::{self, IsTerminal};
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ratatui::crossterm::event::Event;

use crate::client::Host;
use crate::live::{self, OwnRun};
use crate::stalls::watch;
use functions::Functions;
use terminal::Screen;
use view::{Mode, Request, View};

const USUAL_BUNDLE: &str = "runtime";
/// A new bundle shows its first figures after no more than this.
const FIRST_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    /// The bundle to begin with, and any words of `start` in the same argument
    #[arg(long, value_name = "NAME", default_value = USUAL_BUNDLE)]
    bundle: String,
    /// Seconds between updates
    #[arg(long, value_name = "S", default_value = "1", value_parser = crate::live::seconds)]
    interval: Duration,
}

pub fn run(args: &Args, host: &Host) -> Result<()> {
    ensure!(
        io::stdin().is_terminal() && io::stdout().is_terminal(),
        "top needs a terminal. In a script, use `perfmon show statistics` or `perfmon record`"
    );
    let mut run = OwnRun::new(host, "perfmon top")?;
    let bundles = run.bundles()?;
    let mut bundle = args.bundle.clone();
    run.start(&bundle)?;
    let mut view = View::new(&bundles, run.interval()?)?;

    let mut screen = Screen::open().context("cannot set up the terminal")?;
    let soon = || Instant::now() + args.interval.min(FIRST_INTERVAL);
    let mut due = soon();
    let mut functions = None::<Functions>;
    loop {
        match (&mut view.mode, &mut functions) {
            (Mode::Functions(text), Some(functions)) => {
                *text = functions.update(view.shows_tree)?
            }
            _ => functions = None,
        }
        if Instant::now() >= due {
            view.show(run.interval()?)?;
            view.stalls = watch::ask(&mut run, "last 1")?.filter(|it| it.is_on);
            due = Instant::now() + args.interval;
        }
        (screen.draw(|frame| draw::draw(frame, &mut view))).context("cannot draw")?;
        let mut wait = due.saturating_duration_since(Instant::now());
        if let Some(functions) = &functions {
            wait = wait.min(functions.period());
        }
        let event = match screen.events.recv_timeout(wait) {
            Err(RecvTimeoutError::Timeout) => continue,
            event => event?.context("cannot read the terminal")?,
        };
        let Event::Key(key) = event else { continue };
        match view.press(key)? {
            None => {}
            Some(Request::Quit) => return Ok(()),
            Some(Request::ToggleWatch) => {
                toggle_watch(&mut run, &mut view);
                due = soon();
            }
            Some(Request::Open(node, worker)) => {
                match Functions::start(host, node, worker.as_deref()) {
                    Ok(opened) => {
                        (functions, view.mode) = (Some(opened), Mode::Functions(String::new()))
                    }
                    Err(error) => view.complaint = Some(error.to_string()),
                }
            }
            Some(Request::Start(chosen)) => {
                match run.start(&chosen) {
                    Ok(_) => bundle = chosen,
                    Err(error) => {
                        view.complaint = Some(format!("{chosen}: {}", live::first_cause(&error)));
                        run.start(&bundle)?;
                    }
                }
                view.show(run.interval()?)?;
                due = soon();
            }
        }
    }
}

fn toggle_watch(run: &mut OwnRun, view: &mut View) {
    let done = match view.wants_watch {
        true => run
            .command("perfmon watch off")
            .map(drop)
            .map_err(Into::into),
        false => watch::start(run, None).map(drop),
    };
    view.wants_watch = !view.wants_watch && done.is_ok();
    view.complaint = done.err().map(|error| error.to_string());
}
