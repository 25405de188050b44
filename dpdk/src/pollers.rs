//! The program's threads, of which some poll though they are no lcores and make no burst.

use std::collections::HashMap;
use std::fs;
use std::time::{Duration, Instant};

use perfmon_plugin::Perfmon;
use perfmon_plugin::internal::thread::cpu_time;

use crate::dpdk::Dpdk;
use crate::vhost;

const PERIOD: Duration = Duration::from_millis(200);
/// A thread that has a CPU for this share of a period polls. It may have to share that CPU.
const POLLING: f64 = 0.2;

struct Task {
    name: String,
    cpu_time: Duration,
    /// The part of that since the listing before.
    lately: Duration,
}

pub struct Pollers {
    dpdk: &'static Dpdk,
    /// By their ids, without our own.
    tasks: HashMap<i32, Task>,
    last_listed: Option<Instant>,
}

impl Pollers {
    pub fn new(dpdk: &'static Dpdk) -> Self {
        Self {
            dpdk,
            tasks: HashMap::new(),
            last_listed: None,
        }
    }

    /// Gives each thread that polls a row, if it is time to look again.
    pub fn add_new(&mut self, perfmon: &Perfmon) {
        if (self.last_listed).is_none_or(|listed| listed.elapsed() >= PERIOD) {
            self.add_now(perfmon);
        }
    }

    /// The same for those that have polled since the last look.
    pub fn add_now(&mut self, perfmon: &Perfmon) {
        let earlier = std::mem::take(&mut self.tasks);
        let period = self
            .last_listed
            .replace(Instant::now())
            .map(|listed| listed.elapsed());
        for (tid, mut task) in list() {
            if let Some((before, period)) = earlier.get(&tid).zip(period) {
                task.lately = task.cpu_time.saturating_sub(before.cpu_time);
                if task.lately > period.mul_f64(POLLING) {
                    // Most are workers already.
                    let _ = perfmon.add_thread(&task.name, tid);
                }
            }
            self.tasks.insert(tid, task);
        }
    }

    /// The threads with their names. Those that have run the most of late come first.
    pub fn most_active(&self) -> Vec<(i32, String)> {
        let mut tasks = Vec::from_iter(list());
        for (tid, task) in &mut tasks {
            if let Some(before) = self.tasks.get(tid) {
                task.lately = before.lately + task.cpu_time.saturating_sub(before.cpu_time);
            }
        }
        tasks.sort_by_key(|(_, task)| std::cmp::Reverse(task.lately));
        tasks
            .into_iter()
            .map(|(tid, task)| (tid, task.name))
            .collect()
    }

    /// Whether the program serves vhost-user with functions that cannot be wrapped.
    pub fn has_static_vhost(&self) -> bool {
        let serves = |task: &Task| vhost::THREAD_NAMES.contains(&task.name.as_str());
        self.dpdk
            .vhost
            .as_ref()
            .is_some_and(|vhost| vhost.is_static)
            && self.tasks.values().any(serves)
    }
}

fn list() -> impl Iterator<Item = (i32, Task)> {
    let entries = fs::read_dir("/proc/self/task")
        .into_iter()
        .flatten()
        .flatten();
    entries.filter_map(|entry| {
        let tid = entry.file_name().to_str()?.parse().ok()?;
        let name = fs::read(entry.path().join("comm")).ok()?;
        let name = String::from_utf8_lossy(&name)
            .trim_end_matches('\n')
            .to_owned();
        let cpu_time = cpu_time(tid).filter(|_| !name.starts_with("perfmon-"))?;
        let lately = cpu_time;
        Some((
            tid,
            Task {
                name,
                cpu_time,
                lately,
            },
        ))
    })
}
