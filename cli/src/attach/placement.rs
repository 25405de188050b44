//! Keeps the borrowed thread off the workers' CPUs while it works for us. Threads that it starts inherit that.
//!
//! DPDK lets its control threads run wherever no lcore does, and in Open vSwitch the workers are there.

use std::fs;
use std::time::Duration;

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::process::Process;

/// A thread that is running at each of these looks is taken for a worker.
const LOOKS: usize = 4;
const BETWEEN_LOOKS: Duration = Duration::from_micros(500);

/// Dropping this gives the thread its own CPUs back. If this program is killed first, it only stays clear of the workers.
pub struct Moved {
    thread: Option<Pid>,
    own: CpuSet,
}

fn cpus_of(tid: i32) -> Vec<usize> {
    let set = sched_getaffinity(Pid::from_raw(tid)).unwrap_or_default();
    Vec::from_iter((0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)))
}

fn running_on(process: &Process, tid: i32) -> Option<usize> {
    let stat = fs::read(process.path(&format!("task/{tid}/stat"))).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    (fields.next()? == "R").then(|| fields.nth(35)?.parse().ok())?
}

fn workers_cpus(process: &Process, borrowed: i32) -> Vec<usize> {
    let mut running = Vec::from_iter(process.thread_ids().filter(|&tid| tid != borrowed));
    for _ in 1..LOOKS {
        running.retain(|&tid| running_on(process, tid).is_some());
        std::thread::sleep(BETWEEN_LOOKS);
    }
    Vec::from_iter(running.iter().filter_map(|&tid| running_on(process, tid)))
}

/// None if it is clear of them already, or has nowhere else to go.
pub fn keep_clear(process: &Process, borrowed: i32) -> Option<Moved> {
    let (taken, own) = (workers_cpus(process, borrowed), cpus_of(borrowed));
    let mut choices = [own.clone()]
        .into_iter()
        .chain(process.thread_ids().map(cpus_of));
    let spare = choices.find_map(|mut cpus| {
        cpus.retain(|cpu| !taken.contains(cpu));
        (!cpus.is_empty()).then_some(cpus)
    });
    let mut set = CpuSet::new();
    spare
        .filter(|spare| *spare != own)?
        .into_iter()
        .for_each(|cpu| set.set(cpu));
    let thread = Pid::from_raw(borrowed);
    let own = sched_getaffinity(thread).ok()?;
    sched_setaffinity(thread, &set).ok()?;
    Some(Moved { thread, own })
}

impl Drop for Moved {
    fn drop(&mut self) {
        let _ = sched_setaffinity(self.thread, &self.own);
    }
}
