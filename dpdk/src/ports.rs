//! What each port has missed or refused, and how full its receive queues are.

use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_int};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use perfmon_plugin::{DropCounter, DropKind, Error, Perfmon};

use crate::bindings::Pool;
use crate::dpdk::Dpdk;
use crate::layout::{
    INFO_DRIVER, STATS_MISSED, STATS_NO_BUFFERS, STATS_RX_ERRORS, STATS_TX_ERRORS,
};
use crate::loader;
use crate::queue::Family;
use crate::tallies::QueueTally;

/// Room for a port's counters or its description, however DPDK was configured.
const ANSWER_WORDS: usize = 8192;
/// These drivers have no count of what finds a receive queue full, or have had none until lately.
const UNCOUNTING_DRIVERS: [&str; 11] = [
    "net_af_packet",
    "net_e1000_igb_vf",
    "net_gve",
    "net_idpf",
    "net_ixgbe_vf",
    "net_memif",
    "net_mlx4",
    "net_tap",
    "net_vhost",
    "net_virtio",
    "net_virtio_user",
];
pub const ONLY_THE_SENDER: &str = "only the sender knows what found the receive queue full";

type Ask = unsafe extern "C" fn(port: u16, answer: *mut u64) -> c_int;

/// A total that may fall back a little, of which each rise is passed on once.
#[derive(Clone, Copy, Default)]
pub struct HighWater(u64);

impl HighWater {
    pub fn total(self) -> u64 {
        self.0
    }

    pub fn rise_to(&mut self, total: u64) -> u64 {
        let rise = total.saturating_sub(self.0);
        self.0 += rise;
        rise
    }
}

struct Port {
    missed: Arc<DropCounter>,
    errors: Arc<DropCounter>,
    /// Its failures to get a buffer and to send, at the last look.
    last: [u64; 2],
    /// Since the first look: its failed sends, and those of them that no burst has refused.
    unsent: u64,
    unrefused: HighWater,
}

/// It lasts from a first look to a last.
pub struct Ports {
    dpdk: &'static Dpdk,
    /// For its counters, and for its description.
    functions: Option<[Ask; 2]>,
    answer: Vec<u64>,
    ports: HashMap<u16, Port>,
    /// By the places of the tallies: what has been lost, and what tried again.
    refusals: Vec<[HighWater; 2]>,
    /// By port, since the first look.
    refused: HashMap<u16, u64>,
    /// On all ports, since then.
    pub lost_in_sends: u64,
}

impl Ports {
    pub fn new(dpdk: &'static Dpdk) -> Self {
        // SAFETY: those are their types.
        let [stats, info] = [c"rte_eth_stats_get", c"rte_eth_dev_info_get"]
            .map(|name| unsafe { loader::function(name) });
        QueueTally::all().for_each(|(_, tally)| tally.depth.store(0, Relaxed));
        Self {
            dpdk,
            functions: stats.zip(info).map(Into::into),
            answer: vec![0; ANSWER_WORDS],
            ports: HashMap::new(),
            refusals: Vec::from_iter(
                QueueTally::all().map(|(_, tally)| tally.refusals().map(HighWater)),
            ),
            refused: HashMap::new(),
            lost_in_sends: 0,
        }
    }

    /// Passes on what the program's threads have counted.
    pub fn read_queues(&mut self, perfmon: &Perfmon) -> Result<(), Error> {
        for (place, (queue, tally)) in QueueTally::all().enumerate() {
            if place == self.refusals.len() {
                self.refusals.push(Default::default());
            }
            if queue.pool == Pool::Rx {
                if queue.device.family == Family::Vhost {
                    let place = format!("rx-vhost{}", queue.device.number);
                    perfmon.mark_uncounted(&place, DropKind::Missed, Some(ONLY_THE_SENDER))?;
                }
                if let Some(depth) = tally.depth.swap(0, Relaxed).checked_sub(1) {
                    // A driver may have more descriptors than it was asked for.
                    tally
                        .size
                        .fetch_update(Relaxed, Relaxed, |size| (size < depth).then_some(0))
                        .ok();
                    let size = tally.size.load(Relaxed).into();
                    perfmon
                        .register_queue(&queue.node_name(), size)?
                        .note(depth.into());
                }
                continue;
            }
            let ([lost, retried], [given, given_retried]) =
                (tally.refusals(), &mut self.refusals[place]);
            let (lost, retried) = (given.rise_to(lost), given_retried.rise_to(retried));
            let counter =
                perfmon.register_drop(&queue.node_name(), DropKind::Refused, "send queue full")?;
            counter.add(lost);
            counter.add_retried(retried);
            self.lost_in_sends += lost;
            if queue.device.family == Family::Port {
                *self.refused.entry(queue.device.number).or_default() += lost + retried;
            }
        }
        if QueueTally::is_list_full() {
            perfmon.mark_uncounted(
                "further queues",
                DropKind::Missed,
                Some("the program has had too many"),
            )?;
        }
        Ok(())
    }

    /// Asks the drivers. Returns false if the program's own calls kept it from that.
    ///
    /// # Safety
    /// EAL has started, and has not cleaned up.
    pub unsafe fn read_drivers(&mut self, perfmon: &Perfmon, is_main: bool) -> Result<bool, Error> {
        let Dpdk {
            devices,
            guards,
            eal,
            ..
        } = self.dpdk;
        let (guards, mut has_all) = (guards.as_ref().filter(|guards| guards.are_in()), true);
        for port in devices.started_ports() {
            let place = format!("rx-p{port}");
            let Some((guards, [stats, info])) = guards.zip(self.functions) else {
                let reason = "DPDK is linked into the program, so its counters cannot be read safely \
                              beside its own calls; link DPDK as shared libraries";
                perfmon.mark_uncounted(&place, DropKind::Missed, Some(reason))?;
                continue;
            };
            if !is_main || !eal.is_primary() {
                perfmon.mark_uncounted(
                    &place,
                    DropKind::Missed,
                    Some("the port is another process's to control"),
                )?;
                continue;
            }
            let (answer, is_new) = (&mut self.answer, !self.ports.contains_key(&port));
            // SAFETY: passed on from the caller. The port stays started, and either answer fits.
            let read = guards.alone(|| unsafe {
                let has_info =
                    is_new && devices.is_started(port) && info(port, answer.as_mut_ptr()) == 0;
                let driver =
                    std::ptr::with_exposed_provenance::<c_char>(answer[INFO_DRIVER / 8] as usize);
                let driver = (has_info && !driver.is_null())
                    .then(|| CStr::from_ptr(driver).to_string_lossy().into_owned());
                (
                    driver,
                    devices.is_started(port) && stats(port, answer.as_mut_ptr()) == 0,
                )
            });
            match read {
                None => has_all = false,
                Some((_, false)) => perfmon.mark_uncounted(
                    &place,
                    DropKind::Missed,
                    Some("its driver gives no counters"),
                )?,
                Some((driver, true)) => self.take_counts(perfmon, port, driver.as_deref())?,
            }
        }
        // Another device may get a stopped port's number.
        self.ports.retain(|&port, _| devices.is_started(port));
        Ok(has_all)
    }

    fn take_counts(
        &mut self,
        perfmon: &Perfmon,
        number: u16,
        driver: Option<&str>,
    ) -> Result<(), Error> {
        let fields = [
            STATS_MISSED,
            STATS_RX_ERRORS,
            STATS_NO_BUFFERS,
            STATS_TX_ERRORS,
        ];
        let [missed, errors, no_buffers, unsent] = fields.map(|offset| self.answer[offset / 8]);
        let place = format!("rx-p{number}");
        if !self.ports.contains_key(&number) {
            let is_uncounting = driver.is_some_and(|driver| UNCOUNTING_DRIVERS.contains(&driver));
            perfmon.mark_uncounted(
                &place,
                DropKind::Missed,
                is_uncounting.then_some(ONLY_THE_SENDER),
            )?;
            self.refused.remove(&number);
            let port = Port {
                missed: perfmon.register_drop(&place, DropKind::Missed, "receive queue full")?,
                errors: perfmon.register_drop(&place, DropKind::Missed, "receive errors")?,
                last: [no_buffers, unsent],
                unsent: 0,
                unrefused: HighWater::default(),
            };
            self.ports.insert(number, port);
        }
        let Some(port) = self.ports.get_mut(&number) else {
            return Ok(());
        };
        port.missed.set(missed);
        port.errors.set(errors);
        if missed > 0 {
            perfmon.mark_uncounted(&place, DropKind::Missed, None)?;
        }
        let last = std::mem::replace(&mut port.last, [no_buffers, unsent]);
        let gain = |now: u64, last| now.checked_sub(last).unwrap_or(now);
        // A driver counts each try. The packet waits, and is missed if the queue then overflows.
        if let tries @ 1.. = gain(no_buffers, last[0]) {
            perfmon
                .register_drop(&place, DropKind::Missed, "no buffers")?
                .add_retried(tries);
        }
        // Some drivers count what they refuse as errors too. Those of the last look are in both by now.
        let refused = self.refused.get(&number).copied().unwrap_or(0);
        if let lost @ 1.. = port.unrefused.rise_to(port.unsent.saturating_sub(refused)) {
            perfmon
                .register_drop(&format!("tx-p{number}"), DropKind::Refused, "send errors")?
                .add(lost);
        }
        port.unsent += gain(unsent, last[1]);
        Ok(())
    }
}
