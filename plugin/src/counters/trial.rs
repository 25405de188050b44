//! Tries each planned group, since one that opens may still never get on the PMU.
//!
//! Workers may be asleep, and a command never waits for one. So the trial runs on the caller.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::failure::{Call, Failure};
use super::group::{Encoder, GroupRead};
use super::permissions::{Permissions, Privilege};
use crate::bundle::{Kind, Variable};
use crate::error::{Code, Error};
use crate::plan::{Plan, Planner};
use crate::sys::perf::Target;
use crate::sys::{cpu, thread};

/// Long enough for the kernel to rotate to a group that only has to wait its turn.
const PATIENCE: Duration = Duration::from_millis(15);

/// A plan whose groups have all been seen to run.
#[derive(Debug)]
pub(crate) struct Proven {
    pub plan: Arc<Plan>,
    /// For each group, whether a worker can read it without a system call.
    pub user_read: Vec<bool>,
    /// Whether it had to leave counters to someone else.
    pub is_reduced: bool,
    /// See [`Encoder::wants_long`].
    pub wants_long: bool,
}

impl Proven {
    /// Whether measuring a dispatch takes a system call.
    pub fn needs_system_calls(&self) -> bool {
        let mut events = self.plan.events.iter();
        self.user_read.contains(&false) || events.any(|e| e.counters.share_byte().is_some())
    }
}

enum Outcome {
    Runs { user_read: bool },
    NoRoom,
    Failed(Failure),
}

/// Plans until every group runs. `workers` only serves to say how many descriptors are needed.
pub(crate) fn prove(
    planner: Planner,
    encoder: Encoder,
    kind: Kind,
    workers: usize,
) -> Result<Proven, Error> {
    let own_cpus = encoder.cpu.pmu.as_ref().and_then(|pmu| pmu.cpus.clone());
    let Some(cpus) = own_cpus.filter(|_| encoder.machine.cpus.len() > 1) else {
        return replan(planner, encoder, kind, workers);
    };
    // A hybrid's group runs only on its own kind of core, and the caller is not ours to move.
    let (machine, cpu) = (encoder.machine.clone(), encoder.cpu.clone());
    let includes_kernel = encoder.includes_kernel;
    let trial = thread::spawn("perfmon-trial", move || {
        if !thread::confine_self(&cpus.into_iter().collect()) && kind != Kind::System {
            let message = format!("this process may not run on any {}", cpu.kind);
            return Err(Error::new(Code::Unsupported, message));
        }
        let encoder = Encoder {
            machine: &machine,
            cpu: &cpu,
            includes_kernel,
            wants_long: true,
        };
        replan(planner, encoder, kind, workers)
    });
    let trial =
        trial.map_err(|e| Error::new(Code::Limit, format!("cannot start a thread: {e}")))?;
    (trial.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn replan(
    mut planner: Planner,
    mut encoder: Encoder,
    kind: Kind,
    workers: usize,
) -> Result<Proven, Error> {
    let mut is_reduced = false;
    'plan: loop {
        let plan = planner.plan()?;
        let mut user_reads = Vec::new();
        for members in &plan.groups {
            match try_group(&plan, members, encoder, kind) {
                Outcome::Runs { user_read } => user_reads.push(user_read),
                // If someone holds the cycle counter, a narrow one may still be free.
                Outcome::NoRoom if cfg!(target_arch = "aarch64") && encoder.wants_long => {
                    encoder.wants_long = false;
                    continue 'plan;
                }
                Outcome::NoRoom if planner.give_up_a_counter() => {
                    is_reduced = true;
                    continue 'plan;
                }
                Outcome::NoRoom => return Err(no_counter_free()),
                Outcome::Failed(failure) => {
                    let error = failure.explain(plan.descriptors() * workers.max(1));
                    let can_do_without = is_dispensable(&failure, &plan, kind)
                        && (failure.event.iter()).any(|e| planner.exclude(e, &error.to_string()));
                    if can_do_without {
                        continue 'plan;
                    }
                    return Err(error);
                }
            }
        }
        return Ok(Proven {
            plan: Arc::new(plan),
            user_read: user_reads,
            is_reduced,
            wants_long: encoder.wants_long,
        });
    }
}

/// Whether the failure concerns one event, so that the bundle's other columns are still worth having.
fn is_dispensable(failure: &Failure, plan: &Plan, kind: Kind) -> bool {
    let needs_more_than_others = failure.event.as_ref().is_some_and(|refused| {
        let needs = |event| Privilege::for_event(event, kind);
        plan.events
            .iter()
            .any(|other| needs(other) < needs(refused))
    });
    failure.is_rejection()
        || (failure.is_refusal() && (needs_more_than_others || plan.uses(Variable::needs_clock)))
}

fn try_group(plan: &Plan, members: &[usize], encoder: Encoder, kind: Kind) -> Outcome {
    let leader = &plan.events[members[0]];
    let device = encoder.devices(leader).first().copied();
    let target = match kind {
        Kind::System => {
            let listed = device.and_then(|pmu| pmu.cpumask.as_ref().or(pmu.cpus.as_ref()));
            let any = encoder.machine.processors.first().map(|cpu| cpu.number);
            Target::Cpu(
                listed
                    .and_then(|cpus| cpus.first().copied())
                    .or(any)
                    .unwrap_or(0),
            )
        }
        _ => Target::Thread(0),
    };
    let wants_pages = kind == Kind::Node && leader.pmu.is_core() && cpu::HAS_USER_READ;
    let open = |members: &[usize]| encoder.open(plan, members, device, target, wants_pages);
    let group = match open(members) {
        Ok(group) => group,
        Err(failure) => {
            // The same error means "no such event" and "no room": see whether it opens alone.
            let place = |&member: &usize| failure.event.as_deref() == Some(&plan.events[member]);
            let opens_alone = members[1..]
                .iter()
                .copied()
                .find(place)
                .is_some_and(|member| {
                    let is_share = plan.events[member].counters.share_byte().is_some();
                    failure.is_rejection() && !is_share && open(&[member]).is_ok()
                });
            return if opens_alone {
                Outcome::NoRoom
            } else {
                Outcome::Failed(failure)
            };
        }
    };
    if let Err(failure) = group.enable() {
        return Outcome::Failed(failure);
    }
    let (started, mut read) = (Instant::now(), GroupRead::default());
    let is_readable = || group.pages().iter().all(|page| page.counter().is_some());
    loop {
        let is_last_try = started.elapsed() > PATIENCE;
        if wants_pages && is_readable() {
            return Outcome::Runs { user_read: true };
        }
        let ran_before = read.running();
        if let Err(error) = group.read(&mut read) {
            return Outcome::Failed(Failure::of_group(Call::Read, error));
        }
        // Running with no index means no user reads, unless the kernel has just rotated to it.
        if read.running() > 0 && (!wants_pages || ran_before > 0) {
            let user_read = wants_pages && is_readable();
            return Outcome::Runs { user_read };
        }
        if is_last_try && read.running() == 0 {
            return Outcome::NoRoom;
        }
    }
}

fn no_counter_free() -> Error {
    let watchdog = match Permissions::read().nmi_watchdog {
        Some(false) => "",
        _ => ", or free the watchdog's counter with `sysctl kernel.nmi_watchdog=0`",
    };
    let message = format!(
        "the counters open but never run: something else holds them all. \
         End the other profiler or monitoring agent{watchdog}"
    );
    Error::new(Code::Busy, message)
}
