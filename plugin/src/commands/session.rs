//! One giver of commands: the host itself, or a connection to the socket.

use std::fmt::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{Command, Version, show, start};
use crate::controller::{Caller, Controller, Role, RunSummary, refuse_within_callback};
use crate::error::{Cause, Code, Error};
use crate::report::describe::{Describer, write_events};
use crate::run::downcast;
use crate::snapshot::Brevity;
use crate::sources::counting::Counting;
use crate::sources::watch::{Selection, Watch};
use crate::sys::{seccomp, thread};
use crate::text::printable;

pub(crate) struct Session {
    controller: Arc<Controller>,
    caller: Caller,
    last_causes: Vec<Cause>,
    /// Whether it came in past the limit on clients, and so may not settle down with a run.
    pub is_spare: bool,
}

impl Session {
    pub fn new(controller: Arc<Controller>, peer: Option<i32>) -> Self {
        static SESSIONS: AtomicU64 = AtomicU64::new(0);
        let caller = Caller {
            id: SESSIONS.fetch_add(1, Ordering::Relaxed),
            peer,
            given_name: None,
            has_own_run: false,
        };
        Self {
            controller,
            caller,
            last_causes: Vec::new(),
            is_spare: false,
        }
    }

    /// Carries out one line. A panic becomes an error.
    pub fn command(&mut self, line: &str) -> Result<String, Error> {
        self.controller.refuse_if_forked()?;
        let result = catch_unwind(AssertUnwindSafe(|| self.execute(line.parse()?)));
        let fault = "perfmon met a fault of its own; `perfmon reset force` starts afresh";
        let result = result.unwrap_or_else(|_| Err(Error::new(Code::Internal, fault)));
        result.inspect_err(|error| self.last_causes = error.causes().into())
    }

    fn execute(&mut self, command: Command) -> Result<String, Error> {
        refuse_within_callback()?;
        if command.needs_a_connection() && self.caller.peer.is_none() {
            let message = "this lasts as long as a connection, so it only works over the socket";
            return Err(Error::new(Code::Invalid, message));
        }
        let (controller, caller) = (&self.controller, &self.caller);
        // The housekeeping thread may be late, or may not have been started.
        controller.stop_if_due();
        controller.remove_threads(|tid| !thread::exists(tid));
        controller.tidy();
        let done = |()| String::new();
        match command {
            Command::Start(start) => start::counting(controller, caller, &start),
            Command::Sample { event, rate, stack } => {
                start::profile(controller, caller, event.as_deref(), rate, stack)
            }
            Command::Vouch { filters, calls } => {
                seccomp::vouch(filters, calls);
                Ok(String::new())
            }
            Command::ShowSamples => show::samples(controller.view(caller)?),
            Command::CountDrops => start::drops(controller, caller).map(done),
            Command::Leave => match controller.on_detach.get() {
                Some(leave) => {
                    leave();
                    Ok(String::new())
                }
                None => Err(Error::new(
                    Code::State,
                    "this host started with perfmon, so there is nothing to detach: `perfmon --pid PID reset force` ends its runs",
                )),
            },
            Command::ShowDrops { json } => show::drops(controller, caller, json),
            Command::ShowCapacity { json } => {
                let advise = |error: Error| {
                    let message = format!(
                        "{error}. `perfmon capacity` measures by itself; or start `runtime` first"
                    );
                    error.reworded(message)
                };
                show::capacity(controller.view(caller).map_err(advise)?, json)
            }
            Command::Watch { over, is_light } => start::watch(controller, caller, over, is_light),
            Command::WatchOff => match controller.unshare::<Watch>(caller)? {
                true => Ok(self.shared_runs().concat()),
                false => Err(Error::new(Code::State, "no watch is on")),
            },
            Command::ShowStalls { last, after, json } => {
                show::stalls(controller, Selection { last, after }, json)
            }
            Command::Stop => controller.stop(caller).map(done),
            Command::Clear => controller.clear(caller).map(done),
            Command::Reset => controller.reset(caller),
            Command::ResetForce => {
                controller.reset_all();
                Ok(String::new())
            }
            Command::Load { path } => controller.load(&path),
            Command::Monitor { name } => self.take_role(Role::Monitor, &name).map(done),
            Command::Observe { name } => self.take_role(Role::Observer, &name).map(done),
            Command::Borrow { holder } => self.take_role(Role::Borrower, &holder).map(done),
            Command::GiveBack => self.give_back().map(done),
            Command::ShowStatistics(query) => show::statistics(controller.view(caller)?, &query),
            Command::ShowBundle {
                name,
                verbose,
                json,
            } => show::bundle(
                &controller.library(),
                &controller.machine(),
                name.as_deref(),
                verbose,
                json,
            ),
            Command::ShowSource { name, verbose } => show::source(
                &controller.library(),
                &controller.machine(),
                name.as_deref(),
                verbose,
            ),
            Command::ShowActiveBundle => self.active_bundle(),
            Command::ShowSnapshot {
                is_packed,
                sums_replicates,
                omits_histograms,
            } => {
                let brevity = Brevity {
                    sums_replicates,
                    omits_histograms,
                };
                show::snapshot(controller.view(caller)?, brevity, is_packed)
            }
            Command::ShowPermissions => show::to_json(&crate::counters::Permissions::read()),
            Command::ShowVersion => show::to_json(&Version::own()),
            Command::ShowLastError => show::to_json(&self.last_causes),
        }
    }

    fn take_role(&mut self, role: Role, name: &str) -> Result<(), Error> {
        if self.is_spare {
            let message =
                "the host has all the clients that it can take; end one, or raise its `ulimit -n`";
            return Err(Error::new(Code::Limit, message));
        }
        let caller = Caller {
            given_name: Some(printable(name).into()),
            ..self.caller
        };
        self.controller.add_client(&caller, role)?;
        self.caller = Caller {
            has_own_run: true,
            ..caller
        };
        Ok(())
    }

    fn give_back(&mut self) -> Result<(), Error> {
        if !std::mem::take(&mut self.caller.has_own_run) {
            return Err(Error::new(Code::State, "nothing is borrowed"));
        }
        if self.controller.has_client(self.caller.id) {
            self.controller.remove_client(self.caller.id);
        }
        Ok(())
    }

    /// Whether closing its connection would end a run.
    pub fn has_own_run(&self) -> bool {
        self.caller.has_own_run && self.controller.has_client(self.caller.id)
    }

    fn active_bundle(&self) -> Result<String, Error> {
        let (runs, loan) = self.controller.summaries(&self.caller);
        let parts = runs.iter().map(|run| self.describe(run));
        let mut parts = parts.collect::<Result<Vec<_>, _>>()?;
        parts.extend(loan.map(|loan| format!("loan: {loan}\n")));
        if parts.is_empty() {
            parts.push("no bundle selected\n".into());
        }
        parts.extend(self.shared_runs());
        Ok(parts.join("\n"))
    }

    /// A line on each that is on.
    fn shared_runs(&self) -> Vec<String> {
        Vec::from_iter(self.controller.shared_runs().iter().map(|(source, users)| {
            let line = format!("{}: {}, for {users}", source.name(), source.describe());
            format!("{}\n", printable(&line))
        }))
    }

    fn describe(&self, run: &RunSummary) -> Result<String, Error> {
        let state = match (run.is_running, run.waits_for_counters) {
            (true, true) => {
                "running, but counting only calls and packets until its counters are back"
            }
            (true, false) => "running",
            (false, _) => "stopped",
        };
        let state = format!("state: {state}\nstarted by: {}\n", run.started_by);
        let Some(counting) = downcast::<Counting>(&run.source) else {
            let (name, about) = (run.source.name(), run.source.describe());
            return Ok(format!(
                "name: {name}\ndescription: {}\n{state}",
                printable(&about)
            ));
        };
        let (library, setup) = (self.controller.library(), &counting.setup);
        let mut out = Describer::new(&library, &setup.cores.machine).heading(&setup.bundle)?;
        let _ = write!(out, "type: {}\n{state}", setup.kind);
        if let Some(sampling) = setup.sampling {
            let _ = writeln!(out, "sampling: {sampling}");
        }
        setup.plans().for_each(|plan| write_events(&mut out, plan));
        Ok(out)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.give_back();
    }
}
