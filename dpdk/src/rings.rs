//! A ring's traffic, and the threads that feed and drain it.
//!
//! A ring's code is inline, so there is no call to wrap. But its two tails count its objects, and
//! any thread can read them. A watchpoint on a tail tells which threads move it.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::Arc;

use perfmon_plugin::internal::snapshot::{QueueUse, Role};
use perfmon_plugin::internal::thread::cpu_time;
use perfmon_plugin::{Error, Perfmon};

use crate::dpdk::Dpdk;
use crate::driver_queues::{CONSUMER, DriverQueues, EITHER_SIDE};
use crate::graphs::Zone;
use crate::layout::{RING_CAPACITY, ring_tails};
use crate::pollers::Pollers;
use crate::ring_search::{EndId, Search};

/// The memzones of rings, and the rings that hold a pool's free buffers or a table's free slots.
const ZONE_PREFIX: &[u8] = b"RG_";
const NOT_FOR_PACKETS: [&[u8]; 2] = [b"MP_", b"HT_"];
/// The looks from one check of whether an end's threads still live to the next.
const LOOKS_A_ROLL_CALL: u64 = 32;
const ROLES: [Role; 2] = [Role::Producer, Role::Consumer];

pub struct Ring {
    pub name: Arc<str>,
    capacity: u32,
    used: u32,
    /// Whether it was full at the last look, and at the one before.
    pub was_full: [bool; 2],
    /// None until EAL has been asked. A memzone may have such a name and be no ring.
    is_listed: Option<bool>,
    pub ends: [End; 2],
    /// The last look that saw it.
    seen: u64,
}

#[derive(Default)]
pub struct End {
    /// Since the first look of a run, and the part of that since the look before the last.
    pub total: u64,
    pub lately: u64,
    /// Whether its threads use it through a device.
    pub is_of_a_port: bool,
    /// None until the first look of a run.
    tail: Option<u32>,
    /// What no thread has been given yet.
    packets: u64,
    looks: u64,
    full_looks: u64,
    /// None until a watchpoint has been on it while it moved.
    pub threads: Option<Vec<i32>>,
    /// The kernel gave no watchpoint for it in this run.
    is_unwatchable: bool,
}

pub struct Rings {
    dpdk: &'static Dpdk,
    /// By their addresses.
    rings: BTreeMap<usize, Ring>,
    looks: u64,
    search: Option<Search>,
}

impl Rings {
    pub fn new(dpdk: &'static Dpdk) -> Self {
        Self {
            dpdk,
            rings: BTreeMap::new(),
            looks: 0,
            search: None,
        }
    }

    /// Nothing runs. Only the threads that were found are kept.
    pub fn rest(&mut self) {
        self.search = None;
        for end in self.rings.values_mut().flat_map(|ring| &mut ring.ends) {
            *end = End {
                threads: end.threads.take(),
                ..End::default()
            };
        }
    }

    /// Reads each ring's tails. That takes two cache lines from its threads.
    ///
    /// # Safety
    /// EAL has started, and has not cleaned up.
    pub unsafe fn look(&mut self) {
        let Some((line, find_ring)) = self.dpdk.eal.cache_line.zip(self.dpdk.find_ring) else {
            return;
        };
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
        // This takes a lock that must not be taken within the walk. A ring that has been used is whole.
        for (&address, ring) in &mut self.rings {
            if ring.is_listed.is_none()
                && (ring.used > 0 || ring.ends.iter().any(|end| end.packets > 0))
            {
                let name = CString::new(&*ring.name).unwrap_or_default();
                // SAFETY: the name ends with NUL.
                ring.is_listed = Some(unsafe { find_ring(name.as_ptr()) } == address);
            }
        }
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
        // Both ends may have moved on in between, so the consumer's is read again.
        let used = (produced.wrapping_sub(zone.read(consumer)?) as i32)
            .clamp(0, capacity.min(i32::MAX as u32) as i32) as u32;
        let is_full = 4 * u64::from(used) >= 3 * u64::from(capacity);
        let new = || Ring {
            name: name.as_ref().into(),
            capacity,
            used,
            was_full: [false; 2],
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
        (ring.seen, ring.used, ring.was_full) = (self.looks, used, [is_full, ring.was_full[0]]);
        for (end, tail) in ring.ends.iter_mut().zip([produced, consumed]) {
            end.lately = tail
                .wrapping_sub(end.tail.replace(tail).unwrap_or(tail))
                .into();
            end.packets += end.lately;
            end.total += end.lately;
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
                if is_of_a_port {
                    end.threads = Some(in_drivers);
                }
                let Some(threads) = &end.threads else {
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
                end.is_of_a_port = is_of_a_port || !in_event_ports.is_empty();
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
            let tails = ring_tails(self.dpdk.eal.cache_line.unwrap_or_default());
            self.search = Search::begin(&unknown, tails, pollers.most_active());
            if self.search.is_none()
                && let Some(end) = self.end(unknown[0])
            {
                end.is_unwatchable = true;
            }
        }
    }

    fn end(&mut self, (ring, side): EndId) -> Option<&mut End> {
        Some(&mut self.rings.get_mut(&ring)?.ends[side])
    }

    fn end_search_if_done(&mut self, perfmon: &Perfmon) {
        let Some(mut search) = self.search.take() else {
            return;
        };
        let packets = |(ring, side): EndId| Some(self.rings.get(&ring)?.ends[side].total);
        for (id, threads) in search.take_found(packets) {
            for (tid, name) in &threads {
                // Most are workers already.
                let _ = perfmon.add_thread(name, *tid);
            }
            if let Some(end) = self.end(id) {
                end.threads = Some(threads.iter().map(|(tid, _)| *tid).collect());
            }
        }
        self.search = (!search.is_over()).then_some(search);
    }

    /// Those that have been used.
    pub fn all(&self) -> impl Iterator<Item = &Ring> + Clone {
        self.rings
            .values()
            .filter(|ring| ring.is_listed == Some(true))
    }

    /// Passes the last look on to their gauges.
    pub fn note_fullness(&self, perfmon: &Perfmon) -> Result<(), Error> {
        for ring in self.all() {
            let gauge = perfmon.register_queue(&ring.name, ring.capacity.into())?;
            gauge.note(ring.used.into());
            gauge.add_packets(ring.ends[CONSUMER].lately);
            let names = ring.ends.each_ref().map(|end| {
                Vec::from_iter(
                    end.threads
                        .iter()
                        .flatten()
                        .filter_map(|&tid| perfmon.worker_name(tid)),
                )
            });
            let [producers, consumers] = names
                .each_ref()
                .map(|names| Vec::from_iter(names.iter().map(String::as_str)));
            gauge.set_threads(&producers, &consumers);
        }
        Ok(())
    }

    /// Whether a ring is drained by a thread that cannot be found.
    pub fn has_unknown_consumer(&self) -> bool {
        self.rings
            .values()
            .any(|ring| ring.ends[CONSUMER].is_unwatchable)
    }
}
