//! A ring's traffic, and the threads that feed and drain it.
//!
//! A ring's code is inline, so there is no call to wrap. But its two tails count its objects, and
//! any thread can read them. A watchpoint on a tail tells which threads move it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CString;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use perfmon_plugin::Perfmon;
use perfmon_plugin::internal::Watchpoint;
use perfmon_plugin::internal::snapshot::{QueueUse, Role};
use perfmon_plugin::internal::thread::cpu_time;

use crate::bindings::Pool;
use crate::dpdk::Dpdk;
use crate::graphs::Zone;
use crate::layout::{RING_CAPACITY, ring_tails};
use crate::pollers::Pollers;
use crate::queue::{Family, Queue};

/// Each look takes two cache lines of each ring from its threads.
const PERIOD: Duration = Duration::from_millis(3);
/// The memzones of rings, and the rings that hold a pool's free buffers or a table's free slots.
const ZONE_PREFIX: &[u8] = b"RG_";
const NOT_FOR_PACKETS: [&[u8]; 2] = [b"MP_", b"HT_"];
/// Watchpoints stay for at least the first of these, and the second if a tail stands still.
const SHORTEST_SEARCH: Duration = Duration::from_millis(30);
const LONGEST_SEARCH: Duration = Duration::from_millis(1200);
/// The looks from one check of whether an end's threads still live to the next.
const LOOKS_A_ROLL_CALL: u64 = 32;
const MOST_WATCHPOINTS: usize = 128;
/// A driver's queue that is made of a ring has that ring's address within these first bytes.
const QUEUE_HEAD: usize = 256;
const ROLES: [Role; 2] = [Role::Producer, Role::Consumer];

/// An event device's port has rings for both directions.
const EITHER_SIDE: usize = 2;

/// What the queues of devices point to, each with its place in [`ROLES`] and the thread that uses it.
#[derive(Default)]
pub struct DriverQueues(Mutex<BTreeSet<(usize, usize, i32)>>);

impl DriverQueues {
    /// # Safety
    /// The caller is in a burst on this queue, whose driver has been given `address`.
    pub unsafe fn note(&self, tid: i32, queue: Queue, address: usize) {
        let end = (address + QUEUE_HEAD).min((address + 1).next_multiple_of(4096));
        let words = (address.next_multiple_of(size_of::<usize>())..end).step_by(size_of::<usize>());
        let side = match queue.device.family {
            Family::Event => EITHER_SIDE,
            _ => usize::from(queue.pool == Pool::Rx),
        };
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        for word in words.filter(|_| address >= 4096) {
            // SAFETY: it is an aligned word in the same page as the queue.
            let word: &AtomicUsize = unsafe { &*std::ptr::with_exposed_provenance(word) };
            let pointer = word.load(Relaxed);
            // A ring begins a cache line.
            if pointer != 0 && pointer.is_multiple_of(64) {
                all.insert((pointer, side, tid));
            }
        }
    }

    fn threads(&self, ring: usize, side: usize) -> Vec<i32> {
        let all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let users = all.range((ring, side, i32::MIN)..=(ring, side, i32::MAX));
        users.map(|&(_, _, tid)| tid).collect()
    }
}

struct Ring {
    name: Arc<str>,
    /// None until EAL has been asked. A memzone may have such a name and be no ring.
    is_listed: Option<bool>,
    ends: [End; 2],
    /// The last look that saw it.
    seen: u64,
}

#[derive(Default)]
struct End {
    /// None until the first look of a run.
    tail: Option<u32>,
    /// What no thread has been given yet.
    packets: u64,
    looks: u64,
    full_looks: u64,
    /// None until a watchpoint has been on it while it moved.
    threads: Option<Vec<i32>>,
    /// The kernel gave no watchpoint for it in this run.
    is_unwatchable: bool,
}

/// Watchpoints on some ends, for every thread that may move them.
struct Search {
    began: Instant,
    threads: Vec<(i32, String)>,
    ends: Vec<WatchedEnd>,
}

struct WatchedEnd {
    ring: usize,
    side: usize,
    /// Its count at the first look after they were all armed.
    packets: Option<u64>,
    /// For each of the threads. One that has ended has none.
    watchpoints: Vec<Option<Watchpoint>>,
}

pub struct Rings {
    dpdk: &'static Dpdk,
    /// By their addresses.
    rings: BTreeMap<usize, Ring>,
    looks: u64,
    last_look: Option<Instant>,
    search: Option<Search>,
}

impl Rings {
    pub fn new(dpdk: &'static Dpdk) -> Self {
        Self {
            dpdk,
            rings: BTreeMap::new(),
            looks: 0,
            last_look: None,
            search: None,
        }
    }

    /// Nothing runs. Only the threads that were found are kept.
    pub fn rest(&mut self) {
        (self.search, self.last_look) = (None, None);
        for end in self.rings.values_mut().flat_map(|ring| &mut ring.ends) {
            *end = End {
                threads: end.threads.take(),
                ..End::default()
            };
        }
    }

    /// Makes the next look due at once.
    pub fn hurry(&mut self) {
        self.last_look = None;
    }

    /// Reads each ring's tails, if that is due. Returns whether it did.
    ///
    /// # Safety
    /// EAL has started, and has not cleaned up.
    pub unsafe fn look(&mut self) -> bool {
        let Some((line, find_ring)) = self.dpdk.eal.cache_line.zip(self.dpdk.find_ring) else {
            return false;
        };
        if (self.last_look).is_some_and(|last| last.elapsed() < PERIOD) {
            return false;
        }
        self.last_look = Some(Instant::now());
        self.looks += 1;
        let eal = self.dpdk.eal;
        let visit = |name: &[u8], address, length| {
            let name = name.strip_prefix(ZONE_PREFIX);
            let is_for_packets = |name: &&[u8]| {
                !NOT_FOR_PACKETS
                    .iter()
                    .any(|prefix| name.starts_with(prefix))
            };
            if let Some(name) = name.filter(is_for_packets) {
                // SAFETY: the zone is not used past the visit.
                self.read(name, address, unsafe { Zone::new(address, length) }, line);
            }
        };
        // SAFETY: passed on from the caller.
        unsafe { eal.each_zone(visit) };
        self.rings.retain(|_, ring| ring.seen == self.looks);
        // This takes a lock that must not be taken within the walk. A ring that has moved is whole.
        for (&address, ring) in &mut self.rings {
            if ring.is_listed.is_none() && ring.ends.iter().any(|end| end.packets > 0) {
                let name = CString::new(&*ring.name).unwrap_or_default();
                // SAFETY: the name ends with NUL.
                ring.is_listed = Some(unsafe { find_ring(name.as_ptr()) } == address);
            }
        }
        true
    }

    fn read(&mut self, name: &[u8], address: usize, zone: Zone, cache_line: usize) -> Option<()> {
        let name = String::from_utf8_lossy(name);
        // DPDK copies the name as it sets a new ring up, and before that the memory may hold anything.
        let own_name: [u8; 32] = zone.read(0)?;
        if !String::from_utf8_lossy(&own_name).starts_with(&*name) {
            return None;
        }
        // In this order, the consumer's is never ahead of the producer's.
        let [producer, consumer] = ring_tails(cache_line);
        let (consumed, produced): (u32, u32) = (zone.read(consumer)?, zone.read(producer)?);
        let capacity: u32 = zone.read(RING_CAPACITY)?;
        let is_full = 4 * u64::from(produced.wrapping_sub(consumed)) >= 3 * u64::from(capacity);
        let new = || Ring {
            name: name.as_ref().into(),
            is_listed: None,
            ends: Default::default(),
            seen: 0,
        };
        let ring = self.rings.entry(address).or_insert_with(new);
        // Another ring has its place, or it has been reset.
        let goes_back = |(end, now): (&End, u32)| {
            end.tail
                .is_some_and(|last| (now.wrapping_sub(last) as i32) < 0)
        };
        if *ring.name != *name || ring.ends.iter().zip([produced, consumed]).any(goes_back) {
            *ring = new();
        }
        ring.seen = self.looks;
        for (end, tail) in ring.ends.iter_mut().zip([produced, consumed]) {
            end.packets += u64::from(tail.wrapping_sub(end.tail.replace(tail).unwrap_or(tail)));
            end.looks += 1;
            end.full_looks += u64::from(is_full);
        }
        Some(())
    }

    /// Gives the traffic so far to the threads that are known, and searches for the others.
    pub fn give_to_threads(
        &mut self,
        perfmon: &Perfmon,
        drivers: &DriverQueues,
        pollers: &Pollers,
    ) {
        self.end_search_if_done(perfmon);
        let mut unknown = Vec::new();
        let listed = (self.rings.iter_mut()).filter(|(_, ring)| ring.is_listed == Some(true));
        for (&address, ring) in listed {
            for (side, end) in ring.ends.iter_mut().enumerate() {
                // Another thread may have taken over from those that have ended.
                let has_ended = |tid: &i32| cpu_time(*tid).is_none();
                if end.packets > 0 && self.looks.is_multiple_of(LOOKS_A_ROLL_CALL) {
                    end.threads.take_if(|threads| threads.iter().any(has_ended));
                }
                let in_drivers = drivers.threads(address, side);
                let is_of_a_port = !in_drivers.is_empty();
                let Some(threads) = (is_of_a_port.then_some(&in_drivers)).or(end.threads.as_ref())
                else {
                    if end.packets > 0 && !end.is_unwatchable {
                        unknown.push((address, side));
                    }
                    continue;
                };
                let mut used = QueueUse {
                    name: ring.name.clone(),
                    role: ROLES[side],
                    is_of_a_port,
                    threads: threads.len() as u32,
                    packets: std::mem::take(&mut end.packets),
                    looks: std::mem::take(&mut end.looks),
                    full_looks: std::mem::take(&mut end.full_looks),
                };
                let in_event_ports = drivers.threads(address, EITHER_SIDE);
                for tid in threads {
                    used.is_of_a_port = is_of_a_port || in_event_ports.contains(tid);
                    perfmon.add_queue_use(*tid, &used);
                }
            }
        }
        if self.search.is_none() && !unknown.is_empty() {
            // Those that stood still in the last search must not keep the others waiting.
            let turn = self.looks as usize % unknown.len();
            unknown.rotate_left(turn);
            self.begin_search(&unknown, pollers);
        }
    }

    fn begin_search(&mut self, unknown: &[(usize, usize)], pollers: &Pollers) {
        let room = MOST_WATCHPOINTS.min(Watchpoint::affordable());
        let mut threads = pollers.most_active();
        threads.truncate(room);
        let at_once = (room / threads.len().max(1)).clamp(1, Watchpoint::MOST_A_THREAD);
        let tails = ring_tails(self.dpdk.eal.cache_line.unwrap_or_default());
        let mut ends = Vec::new();
        for &(ring, side) in unknown.iter().take(at_once) {
            let armed =
                threads
                    .iter()
                    .map(|&(tid, _)| match Watchpoint::arm(tid, ring + tails[side]) {
                        Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(None),
                        armed => armed.map(Some),
                    });
            match armed.collect::<Result<Vec<_>, _>>() {
                Ok(watchpoints) if !watchpoints.is_empty() => ends.push(WatchedEnd {
                    ring,
                    side,
                    packets: None,
                    watchpoints,
                }),
                // A debugger may have some of the registers. The next search tries this end again.
                _ if !ends.is_empty() => break,
                _ => _ = self.end(ring, side).map(|end| end.is_unwatchable = true),
            }
        }
        self.search = (!ends.is_empty()).then(|| Search {
            began: Instant::now(),
            threads,
            ends,
        });
    }

    fn end(&mut self, ring: usize, side: usize) -> Option<&mut End> {
        Some(&mut self.rings.get_mut(&ring)?.ends[side])
    }

    fn end_search_if_done(&mut self, perfmon: &Perfmon) {
        let Some(mut search) = self.search.take() else {
            return;
        };
        let age = search.began.elapsed();
        search.ends.retain_mut(|watched| {
            let Some(end) = self.end(watched.ring, watched.side) else {
                return false;
            };
            let has_moved = *watched.packets.get_or_insert(end.packets) != end.packets;
            if age < SHORTEST_SEARCH {
                return true;
            }
            let threads = search.threads.iter().zip(&watched.watchpoints);
            let found = threads
                .filter(|(_, watchpoint)| watchpoint.as_ref().is_some_and(Watchpoint::was_hit));
            let found: Vec<_> = found.map(|(thread, _)| thread).collect();
            if !has_moved && found.is_empty() {
                return age < LONGEST_SEARCH;
            }
            for (tid, name) in &found {
                // Most are workers already.
                let _ = perfmon.add_thread(name, *tid);
            }
            // With none, it is another process's end.
            end.threads = Some(found.iter().map(|(tid, _)| *tid).collect());
            false
        });
        self.search = (!search.ends.is_empty()).then_some(search);
    }

    /// Whether a ring is drained by a thread that cannot be found.
    pub fn has_unknown_consumer(&self) -> bool {
        self.rings.values().any(|ring| ring.ends[1].is_unwatchable)
    }
}
