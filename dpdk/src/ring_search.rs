//! Finds the threads that move a ring's tails, with a watchpoint on each.

use std::time::{Duration, Instant};

use perfmon_plugin::internal::Watchpoint;

/// Watchpoints stay for at least the first of these, and the second if a tail stands still.
const SHORTEST: Duration = Duration::from_millis(30);
const LONGEST: Duration = Duration::from_millis(1200);
const MOST_WATCHPOINTS: usize = 128;

/// A ring's address, and a side.
pub type EndId = (usize, usize);
/// A thread's id and its name.
pub type Thread = (i32, String);

/// Watchpoints on some ends, for every thread that may move them.
pub struct Search {
    began: Instant,
    threads: Vec<Thread>,
    ends: Vec<WatchedEnd>,
}

struct WatchedEnd {
    id: EndId,
    /// Its count at the first look after they were all armed.
    packets: Option<u64>,
    /// For each of the threads. One that has ended has none.
    watchpoints: Vec<Option<Watchpoint>>,
}

impl Search {
    /// Watches as many of these ends as it can, for the first threads. None if the kernel gives no
    /// watchpoint for the first end.
    pub fn begin(ends: &[EndId], tails: [usize; 2], mut threads: Vec<Thread>) -> Option<Self> {
        let room = MOST_WATCHPOINTS.min(Watchpoint::affordable());
        threads.truncate(room);
        let at_once = (room / threads.len().max(1)).clamp(1, Watchpoint::MOST_A_THREAD);
        // A debugger may have some of the registers. The next search tries the other ends again.
        let ends = ends.iter().take(at_once).map_while(|&(ring, side)| {
            let armed =
                threads
                    .iter()
                    .map(|&(tid, _)| match Watchpoint::arm(tid, ring + tails[side]) {
                        Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(None),
                        armed => armed.map(Some),
                    });
            Some(WatchedEnd {
                id: (ring, side),
                packets: None,
                watchpoints: armed.collect::<Result<_, _>>().ok()?,
            })
        });
        let ends = Vec::from_iter(ends);
        (!ends.is_empty() && !threads.is_empty()).then(|| Self {
            began: Instant::now(),
            threads,
            ends,
        })
    }

    /// Takes out the ends whose threads are known by now. With none, it is another process's end.
    /// `packets` gives an end's count, if its ring is still there.
    pub fn take_found(
        &mut self,
        packets: impl Fn(EndId) -> Option<u64>,
    ) -> Vec<(EndId, Vec<Thread>)> {
        let (age, mut all) = (self.began.elapsed(), Vec::new());
        self.ends.retain_mut(|watched| {
            let Some(now) = packets(watched.id) else {
                return false;
            };
            let has_moved = *watched.packets.get_or_insert(now) != now;
            if age < SHORTEST {
                return true;
            }
            let threads = self.threads.iter().zip(&watched.watchpoints);
            let found = threads
                .filter(|(_, watchpoint)| watchpoint.as_ref().is_some_and(Watchpoint::was_hit));
            let found = Vec::from_iter(found.map(|(thread, _)| thread.clone()));
            if !has_moved && found.is_empty() {
                return age < LONGEST;
            }
            all.push((watched.id, found));
            false
        });
        all
    }

    pub fn is_over(&self) -> bool {
        self.ends.is_empty()
    }
}
