//! Tries each planned group, since one that opens may still never get on the PMU.
//!
//! Workers may be asleep, and a command never waits for one. So the trial runs on the caller.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::check::{self, PATIENCE};
use super::failure::{Call, Failure};
use super::group::{Encoder, Group, GroupRead};
use super::permissions::{Permissions, Privilege};
use crate::bundle::{CoreModel, Kind, Variable};
use crate::clock;
use crate::error::{Code, Error};
use crate::machine::isolation::{isolated_cpus, own_cpus};
use crate::machine::{Cpu, Machine};
use crate::plan::{Plan, Planner, PmuFaults};
use crate::sys::perf::Target;
use crate::sys::thread::{Cpus, Mover};
use crate::sys::{cpu, thread};

/// If more events than this find their counters held, all counters probably are.
const MOST_GIVEN_UP: u32 = 3;
/// A counter instruction takes 10 to 30 ns, and one that leaves the guest 200 ns or more.
const SLOW_READ: Duration = Duration::from_nanos(80);

/// A plan whose groups have all been seen to run.
#[derive(Debug)]
pub(crate) struct Proven {
    pub plan: Arc<Plan>,
    /// For each group, whether a worker can read it without a system call.
    pub user_read: Vec<bool>,
    /// Whether it had to leave counters to someone else.
    pub is_reduced: bool,
    /// Why it does not use the bundle's first choice of events, if it does not.
    pub fallback: Option<String>,
    /// What one counter instruction takes, if that is as long as a trap.
    pub slow_read: Option<Duration>,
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
    /// With the time of a counter instruction, if the group may be read by one.
    Runs(Option<Duration>),
    NoRoom,
    Failed(Failure),
}

/// Where this kind of core's PMU falls short of what the kernel lists.
pub fn find_faults(machine: &Machine, cpu: &Cpu, model: &CoreModel) -> Result<PmuFaults, Error> {
    let model = model.clone();
    on_core(machine, cpu, move |encoder, _| {
        check::find_faults(encoder, &model).map_err(|failure| failure.explain(1, encoder.machine))
    })
}

/// Plans until every group runs. `workers` only serves to say how many descriptors are needed.
pub(crate) fn prove(
    planner: Planner,
    encoder: Encoder,
    kind: Kind,
    workers: usize,
) -> Result<Proven, Error> {
    let includes_kernel = encoder.includes_kernel;
    on_core(encoder.machine, encoder.cpu, move |encoder, is_there| {
        if !is_there && kind != Kind::System {
            let message = format!(
                "this process may not run on any {} that is its own or not isolated",
                encoder.cpu.kind
            );
            return Err(Error::new(Code::Unsupported, message));
        }
        let encoder = Encoder {
            includes_kernel,
            ..encoder
        };
        replan(planner, encoder, kind, workers)
    })
}

/// Runs `job` on this kind of core, and tells it whether the process may use one.
fn on_core<T: Send + 'static>(
    machine: &Machine,
    cpu: &Cpu,
    job: impl FnOnce(Encoder, bool) -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let its_cpus = cpu.pmu.as_ref().and_then(|pmu| pmu.cpus.clone());
    let Some(cpus) = its_cpus.filter(|_| machine.cpus.len() > 1) else {
        return job(Encoder::new(machine, cpu, false), true);
    };
    // A hybrid's group runs only on its own kind of core, and the caller is not ours to move.
    let (machine, cpu) = (machine.clone(), cpu.clone());
    let trial = thread::spawn("perfmon-trial", move || {
        let cpus = Cpus::from_iter(cpus);
        let is_there = Mover::new().is_some_and(|mover| {
            mover.confine_self(&(&cpus - &isolated_cpus()))
                || mover.confine_self(&(&cpus & &own_cpus()))
        });
        job(Encoder::new(&machine, &cpu, false), is_there)
    });
    (trial?.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn replan(
    mut planner: Planner,
    mut encoder: Encoder,
    kind: Kind,
    workers: usize,
) -> Result<Proven, Error> {
    let (mut is_reduced, mut given_up) = (false, 0);
    'plan: loop {
        let plan = planner.plan()?;
        let mut read_times = Vec::new();
        for members in &plan.groups {
            match try_group(&plan, members, encoder, kind) {
                Outcome::Runs(read_time) => read_times.push(read_time),
                // If someone holds the cycle counter, a narrow one may still be free.
                Outcome::NoRoom if cfg!(target_arch = "aarch64") && encoder.wants_long => {
                    encoder.wants_long = false;
                    continue 'plan;
                }
                Outcome::NoRoom if planner.give_up_a_counter() => {
                    is_reduced = true;
                    continue 'plan;
                }
                Outcome::NoRoom => {
                    // Someone may hold the few counters that can count one event, and no others.
                    let is_stuck = |&&member: &&usize| {
                        matches!(try_group(&plan, &[member], encoder, kind), Outcome::NoRoom)
                    };
                    given_up += 1;
                    let stuck = members
                        .iter()
                        .find(is_stuck)
                        .map(|&member| &plan.events[member]);
                    if given_up > MOST_GIVEN_UP
                        || !stuck.is_some_and(|e| planner.exclude_confined(e))
                    {
                        return Err(no_counter_free(encoder.machine));
                    }
                    is_reduced = false;
                    continue 'plan;
                }
                Outcome::Failed(failure) => {
                    let error =
                        failure.explain(plan.descriptors() * workers.max(1), encoder.machine);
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
            user_read: read_times.iter().map(Option::is_some).collect(),
            slow_read: (read_times.into_iter().flatten().min()).filter(|&time| time >= SLOW_READ),
            fallback: planner.fallback,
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
    let open = |members: &[usize]| {
        let events = members.iter().map(|&member| &plan.events[member]);
        encoder.open(events, device, target, wants_pages)
    };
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
    loop {
        let is_last_try = started.elapsed() > PATIENCE;
        let ran_before = read.running();
        // The kernel reads each counter here, so the instruction is safe for them afterwards.
        if let Err(error) = group.read(&mut read) {
            return Outcome::Failed(Failure::of_group(Call::Read, error));
        }
        if read.running() > 0 {
            let read_time = time_a_read(&group);
            // Running with no index means no user reads, unless the kernel has just rotated it.
            let is_still_running = ran_before > 0 && read.running() > ran_before;
            if read_time.is_some() || !wants_pages || is_still_running || is_last_try {
                return Outcome::Runs(read_time.or_else(|| time_a_read(&group)));
            }
        } else if is_last_try {
            return Outcome::NoRoom;
        }
    }
}

/// What the counter instruction takes, if every page allows it. The quickest of some tries is the
/// one that nothing interrupted.
fn time_a_read(group: &Group) -> Option<Duration> {
    const READS: u32 = 4;
    let counters = group.pages().iter().map(|page| page.counter());
    counters.collect::<Option<Vec<_>>>()?;
    let leader = group.pages().first()?;
    let tries = (0..3).filter_map(|_| {
        let (counter, started) = (leader.counter()?, clock::ticks());
        (0..READS).try_for_each(|_| counter.read().map(drop))?;
        clock::ticks().checked_sub(started)
    });
    let seconds = tries.min()? as f64 / clock::ticks_per_second();
    Duration::try_from_secs_f64(seconds / f64::from(READS)).ok()
}

fn no_counter_free(machine: &Machine) -> Error {
    let watchdog = match Permissions::read().nmi_watchdog {
        Some(false) => "",
        _ => ", or free the watchdog's counter with `sysctl kernel.nmi_watchdog=0`",
    };
    let hypervisor = match machine.hypervisor {
        Some(_) => ". In a guest, the hypervisor may also be keeping them",
        None => "",
    };
    let message = format!(
        "the counters open but never run: something else holds them all. \
         End the other profiler or monitoring agent{watchdog}{hypervisor}"
    );
    Error::new(Code::Busy, message)
}
