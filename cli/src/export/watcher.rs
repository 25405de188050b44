//! Follows the host through its runs and restarts.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use perfmon_cli::prometheus::{Totals, page};
use perfmon_plugin::internal::Client;
use perfmon_plugin::internal::commands::Command;
use perfmon_plugin::internal::snapshot::{Header, Snapshot};
use perfmon_plugin::internal::text::printable;
use perfmon_plugin::{Code, Error};

use crate::client::Host;
use crate::drops::Counter;
use crate::live::{self, OwnRun};
use crate::output;
use crate::stalls::watch;

/// With no scrape it still looks this often, so that a `clear` or a crash loses little.
const PERIOD: Duration = Duration::from_secs(1);
/// Whoever has ended a run often starts the next at once, so the bundle waits this long.
const GRACE: Duration = Duration::from_secs(1);
/// However many scrapers there are, the host is left alone this long after each look.
const REST: Duration = Duration::from_millis(50);

/// What `--bundle` asks for.
#[derive(Clone)]
pub struct Wanted {
    command: String,
}

impl Wanted {
    /// A bad line is refused here, before there is a host to refuse it.
    pub fn new(bundle: &str) -> Result<Self> {
        let command = format!("perfmon start bundle {bundle}");
        command.parse::<Command>()?;
        Ok(Self { command })
    }
}

/// What the user has asked for.
#[derive(Clone)]
pub struct Options {
    pub wanted: Option<Wanted>,
    pub watch: Option<Option<u32>>,
}

pub struct Watcher {
    host: Host,
    /// Its host's, if there may be several.
    label: Option<String>,
    client: Option<Client>,
    wanted: Option<Wanted>,
    /// Only at first does `--bundle` replace a stopped run, whose totals nobody then waits for.
    may_replace: bool,
    /// The start of the host's run that was this program's doing.
    own_start: Option<u64>,
    /// A second connection, which runs the bundle while the host holds someone's stopped run.
    stand_in: Option<Client>,
    /// That stopped run, and when its last counts were taken.
    finished: Option<(u64, Instant)>,
    /// When a start that failed may be tried again.
    next_try: Instant,
    /// The last thing said about the host, which is not said twice in a row.
    status: String,
    /// None if no bundle is selected.
    run: Option<Header>,
    totals: Totals,
    /// What `--stalls` asks for, and the connection that keeps the watch on.
    wanted_watch: Option<Option<u32>>,
    watching: Option<OwnRun>,
    /// Why that failed, and when.
    watch_failure: Option<(String, Instant)>,
    /// The connection that counts the drops, whatever else runs.
    drops: Option<Counter>,
}

impl Watcher {
    pub fn new(
        host: Host,
        Options {
            wanted,
            watch: wanted_watch,
        }: Options,
        label: Option<String>,
    ) -> Self {
        Self {
            host,
            label,
            client: None,
            wanted,
            may_replace: true,
            own_start: None,
            stand_in: None,
            finished: None,
            next_try: Instant::now(),
            status: String::new(),
            run: None,
            totals: Totals::default(),
            wanted_watch,
            drops: None,
            watching: None,
            watch_failure: None,
        }
    }

    /// Fails if a host is there and cannot start the bundle, which waiting would not mend.
    pub fn first_look(&mut self) -> Result<()> {
        match self.look() {
            Some(refusal) if !matches!(refusal.code(), Code::Busy | Code::State) => bail!(refusal),
            _ => Ok(()),
        }
    }

    /// Sends a fresh page to each who asks, until nobody can.
    pub fn answer(&mut self, requests: &Receiver<Sender<Arc<str>>>) {
        loop {
            let first = match requests.recv_timeout(PERIOD) {
                Err(RecvTimeoutError::Disconnected) => return,
                request => request.ok(),
            };
            let scrapers: Vec<_> = first.into_iter().chain(requests.try_iter()).collect();
            if let Some(refusal) = self.look() {
                self.say(refusal.to_string());
            }
            if !scrapers.is_empty() {
                let is_up = self.client.is_some();
                let page: Arc<str> = page::render(is_up, self.run.as_ref(), &self.totals).into();
                for scraper in scrapers {
                    // It may have stopped waiting.
                    let _ = scraper.send(page.clone());
                }
            }
            thread::sleep(REST);
        }
    }

    /// Brings the totals up to date. Gives the host's reason if it would not start the bundle.
    fn look(&mut self) -> Option<Error> {
        // A connection that was open may be to a host that has since been replaced.
        let kept = self.client.take().map(|client| self.visit(client));
        let fresh = || self.visit(self.host.connect()?);
        (kept.and_then(Result::ok).map_or_else(fresh, Ok)).unwrap_or_else(|error| {
            self.run = None;
            self.totals.update_stalls(None);
            self.totals.losses.update(None);
            self.say(format!("Waiting for the host: {error:#}"));
            None
        })
    }

    fn visit(&mut self, mut client: Client) -> Result<Option<Error>> {
        let now = snapshot(&mut client)?;
        let header = now.as_ref().map(|now| &now.header);
        self.may_replace &= !header.is_some_and(|run| run.is_running);
        let is_free = header.is_none() || self.may_replace;
        // If its own run was stopped, that was on purpose. Another's has just come to its end.
        let has_ended = self.wanted.is_some()
            && header.is_some_and(|run| !run.is_running && Some(run.start) != self.own_start);
        let mut stand_in = self.stand_in.take();
        // If a new run has begun instead, that one has the latest counts too.
        if let Some(stand_in) = stand_in.as_mut().filter(|_| header.is_none()) {
            self.take(snapshot(stand_in)?)?;
        }
        let stand_in = stand_in.filter(|_| has_ended && !is_free);
        let mut refusal = None;
        if let Some(mut stand_in) = stand_in
            && let Some(own) = snapshot(&mut stand_in)?
        {
            self.take(Some(own))?;
            self.stand_in = Some(stand_in);
        } else {
            // A stopped run has nothing new, and would be counted afresh after the stand-in's.
            let id = now.as_ref().map(|now| now.header.run).filter(|_| has_ended);
            self.finished.take_if(|&mut (known, _)| Some(known) != id);
            if self.finished.is_some() {
                self.run = now.map(|now| now.header);
            } else {
                self.take(now)?;
                self.finished = id.map(|id| (id, Instant::now()));
            }
            let has_ended = self
                .finished
                .is_some_and(|(_, when)| when.elapsed() >= GRACE);
            if let Some(wanted) = self
                .wanted
                .clone()
                .filter(|_| Instant::now() >= self.next_try)
            {
                refusal = match (is_free, has_ended) {
                    (true, _) => self.start_on_host(&mut client, &wanted)?,
                    (false, true) => self.start_stand_in(&wanted)?,
                    (false, false) => None,
                };
            }
        }
        self.take_stalls(&mut client)?;
        self.take_drops();
        if self.run.as_ref().is_some_and(|run| run.is_running) || self.totals.is_watching() {
            self.totals.forget_departed(Instant::now());
        }
        match refusal {
            Some(_) => self.next_try = Instant::now() + PERIOD,
            None if Instant::now() >= self.next_try => self.say(self.describe()),
            None => {}
        }
        self.client = Some(client);
        Ok(refusal)
    }

    /// Also starts counting again after a restart of the host or a `reset force`.
    fn take_drops(&mut self) {
        let mut losses = self.drops.as_mut().and_then(|drops| drops.read().ok());
        if losses.is_none() {
            let started = OwnRun::monitor(&self.host, "perfmon export").and_then(Counter::start);
            self.drops = started.ok();
            losses = self.drops.as_mut().and_then(|drops| drops.read().ok());
        }
        self.totals.losses.update(losses);
    }

    /// Also starts the watch again after a restart of the host or a `reset force`, and asks for its
    /// own kind while it shares another's.
    fn take_stalls(&mut self, client: &mut Client) -> Result<()> {
        let mut ask = || watch::parse(client.command(&watch::command("last 0")));
        let mut stalls = ask()?;
        let on = stalls.as_ref().filter(|stalls| stalls.is_on);
        let on = on.map(|stalls| (!stalls.is_relative).then_some(stalls.over));
        self.watching.take_if(|_| on.is_none());
        let is_wanted = |over: &Option<u32>| {
            self.watching.is_none()
                || over.is_some() && on != Some(*over)
                || self.watch_failure.is_some()
        };
        let may_try = (self.watch_failure.iter()).all(|(_, when)| when.elapsed() >= PERIOD);
        if let Some(over) = self.wanted_watch.filter(|it| is_wanted(it) && may_try) {
            // The counts of a watch that is about to be replaced.
            self.totals.update_stalls(stalls);
            let connect = || OwnRun::monitor(&self.host, "perfmon export");
            let mut run = self.watching.take().map_or_else(connect, Ok)?;
            let started = watch::start(&mut run, over);
            self.watching = started.is_ok().then_some(run);
            let reason = started.unwrap_or_else(|error| Some(error.to_string()));
            let known = self.watch_failure.take().map(|(known, _)| known);
            (reason.iter().filter(|_| reason != known)).for_each(output::note);
            self.watch_failure = reason.map(|reason| (reason, Instant::now()));
            stalls = ask()?;
        }
        self.totals.update_stalls(stalls);
        Ok(())
    }

    fn start_on_host(&mut self, client: &mut Client, wanted: &Wanted) -> Result<Option<Error>> {
        if let Err(refusal) = client.command(&wanted.command) {
            return Ok(Some(refusal));
        }
        self.take(snapshot(client)?)?;
        self.may_replace = false;
        self.own_start = self.run.as_ref().map(|run| run.start);
        Ok(None)
    }

    /// Runs the bundle beside the stopped run, whose owner may still want to read its totals.
    fn start_stand_in(&mut self, wanted: &Wanted) -> Result<Option<Error>> {
        let mut client = self.host.connect()?;
        let started = (client.command("perfmon monitor perfmon export"))
            .and_then(|_| client.command(&wanted.command));
        if let Err(refusal) = started {
            return Ok(Some(refusal));
        }
        self.take(snapshot(&mut client)?)?;
        self.stand_in = Some(client);
        Ok(None)
    }

    fn take(&mut self, snapshot: Option<Snapshot>) -> Result<(), Error> {
        self.run = snapshot.as_ref().map(|snapshot| snapshot.header.clone());
        snapshot.map_or(Ok(()), |now| self.totals.update(now))
    }

    fn describe(&self) -> String {
        let Some(run) = &self.run else {
            return "The host runs no bundle: start one, or give --bundle.".into();
        };
        let state = if run.is_running {
            ""
        } else {
            ", which is not running"
        };
        let is_own = self.stand_in.is_some() || self.own_start == Some(run.start);
        let hint = match self.wanted.is_some() && !is_own {
            true => " Another started it, and --bundle takes over when it ends.",
            false => "",
        };
        format!("Exporting {}{state}.{hint}", printable(&run.bundle))
    }

    fn say(&mut self, status: String) {
        if status != self.status {
            let label = self
                .label
                .as_deref()
                .map_or(String::new(), |label| format!("{}: ", printable(label)));
            output::note(format_args!("{label}{status}"));
            self.status = status;
        }
    }
}

fn snapshot(client: &mut Client) -> Result<Option<Snapshot>> {
    match live::snapshot(|line| client.command(line))? {
        Err(error) if error.code() == Code::State => Ok(None),
        answer => Ok(Some(answer?)),
    }
}
