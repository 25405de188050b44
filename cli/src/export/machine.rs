//! Follows every host on the machine, each with a watcher and a thread of its own.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use perfmon_cli::prometheus::hosts;

use super::asker::{Asker, PATIENCE};
use super::profiles;
use super::watcher::{Options, Watcher};
use crate::client::{ENDED, Host};
use crate::process::Process;
use crate::{attach, output};

const PERIOD: Duration = Duration::from_secs(1);
/// A host that has ended is served as down for this long, so that an alert can fire, and a restart take its place.
const REMEMBERED: Duration = Duration::from_secs(600);
/// One that still runs so long after closing its socket is not ending, and so is not down.
const ENDING: Duration = Duration::from_secs(10);
const MOST_HOSTS: usize = 256;

struct Followed {
    /// Its program's.
    name: String,
    /// [`ENDED`] while it is down.
    pid: Arc<AtomicI32>,
    last_seen: Instant,
    asker: Asker,
}

/// By their labels.
#[derive(Default)]
pub struct Hosts(Mutex<BTreeMap<String, Followed>>);

impl Hosts {
    fn all(&self) -> MutexGuard<'_, BTreeMap<String, Followed>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// All are asked at once, so a host that hangs holds up no other's metrics.
    pub fn page(&self) -> Arc<str> {
        let asked = Vec::from_iter(
            self.all()
                .iter()
                .map(|(label, host)| (label.clone(), host.pid.load(Relaxed), host.asker.ask())),
        );
        let deadline = Instant::now() + PATIENCE;
        hosts::join(&Vec::from_iter(asked.into_iter().map(
            |(label, pid, question)| (label, pid, question.answer(deadline)),
        )))
        .into()
    }

    pub fn running(&self) -> profiles::Hosts {
        let all = self.all();
        let running = all
            .iter()
            .filter(|(_, host)| host.pid.load(Relaxed) != ENDED);
        running
            .map(|(label, host)| (Some(label.clone()), Host::Process(host.pid.clone())))
            .collect()
    }

    pub fn follow(&self, options: &Options) -> ! {
        loop {
            thread::sleep(PERIOD);
            self.look(options);
        }
    }

    pub fn look(&self, options: &Options) {
        let (dataplanes, mut all) = (Process::dataplanes(), self.all());
        all.retain(|_, host| {
            match dataplanes
                .iter()
                .find(|process| process.pid == host.pid.load(Relaxed))
            {
                Some(process) if process.is_listening() => {
                    host.last_seen = Instant::now();
                    true
                }
                Some(process) if attach::is_detached(process) => false,
                Some(_) => host.last_seen.elapsed() < ENDING,
                None => {
                    host.pid.store(ENDED, Relaxed);
                    host.last_seen.elapsed() < REMEMBERED
                }
            }
        });
        for process in dataplanes.iter().filter(|process| process.can_be_asked()) {
            if all
                .values()
                .any(|host| host.pid.load(Relaxed) == process.pid)
            {
                continue;
            }
            if let Some(host) = all
                .values()
                .find(|host| host.name == process.name && host.pid.load(Relaxed) == ENDED)
            {
                host.pid.store(process.pid, Relaxed);
            } else if all.len() < MOST_HOSTS {
                let labels = (2..).map(|number| format!("{}-{number}", process.name));
                let label = [process.name.clone()]
                    .into_iter()
                    .chain(labels)
                    .find(|label| !all.contains_key(label));
                all.extend(
                    label.and_then(|label| Some((label.clone(), start(process, label, options)?))),
                );
            }
        }
    }
}

/// The watcher ends once its asker has been dropped.
fn start(process: &Process, label: String, options: &Options) -> Option<Followed> {
    let (pid, (asker, questions)) = (Arc::new(AtomicI32::new(process.pid)), Asker::new());
    let mut watcher = Watcher::new(Host::Process(pid.clone()), options.clone(), Some(label));
    let started = thread::Builder::new().spawn(move || watcher.answer(&questions));
    started
        .map_err(|error| output::note(format_args!("Cannot follow {process}: {error}")))
        .ok()?;
    Some(Followed {
        name: process.name.clone(),
        pid,
        last_seen: Instant::now(),
        asker,
    })
}
