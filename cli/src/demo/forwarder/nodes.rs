//! The work of each node on a batch of packets.

use super::frame::{self, ETHERNET_HEADER, Frame, IP4_HEADER, TYPE_IP4, TYPE_VLAN, VLAN_TAG};
use super::graph::MAX_BATCH;
use super::routes::{INTERFACES, Routes};

const TOTAL_LENGTH: usize = 2;
const TTL: usize = 8;
const CHECKSUM: usize = 10;
const DESTINATION: usize = 16;

/// Why a packet was dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reason {
    Runt,
    NotIp4,
    BadHeader,
    BadLength,
    BadChecksum,
    TtlExpired,
}

/// In the order of [`Reason`].
const REASONS: [&str; 6] = [
    "runt",
    "not IPv4",
    "bad header",
    "bad length",
    "bad checksum",
    "TTL expired",
];

/// What became of the packets.
#[derive(Clone, Debug, Default)]
pub struct Counters {
    sent: [Sent; INTERFACES],
    dropped: [u64; REASONS.len()],
}

#[derive(Clone, Copy, Debug, Default)]
struct Sent {
    packets: u64,
    bytes: u64,
}

impl Counters {
    /// The packets that left by any interface.
    pub fn forwarded(&self) -> u64 {
        self.sent.iter().map(|sent| sent.packets).sum()
    }

    /// Their bytes.
    pub fn forwarded_bytes(&self) -> u64 {
        self.sent.iter().map(|sent| sent.bytes).sum()
    }

    /// Each reason for which packets were dropped, with their number.
    pub fn dropped(&self) -> impl Iterator<Item = (&'static str, u64)> {
        (REASONS.into_iter().zip(self.dropped)).filter(|&(_, packets)| packets > 0)
    }
}

/// A worker's own copy of a frame, with what the nodes have found out about it.
#[derive(Clone, Copy)]
pub(super) struct Buffer {
    pub frame: Frame,
    /// Where the frame starts in its head: past 0 once a tag is stripped.
    pub start: u8,
    pub interface: u8,
    pub next_hop: u16,
}

impl Buffer {
    fn ip4_offset(&self) -> usize {
        usize::from(self.start) + ETHERNET_HEADER
    }

    fn check_ethernet(&mut self) -> Result<(), Reason> {
        let is_tagged = frame::field(&self.frame.head, ETHERNET_HEADER - 2) == TYPE_VLAN;
        self.start = if is_tagged { VLAN_TAG as u8 } else { 0 };
        if (self.frame.captured as usize) < self.ip4_offset() {
            return Err(Reason::Runt);
        }
        match frame::field(&self.frame.head, self.ip4_offset() - 2) {
            TYPE_IP4 => Ok(()),
            _ => Err(Reason::NotIp4),
        }
    }

    fn check_ip4(&self) -> Result<(), Reason> {
        let offset = self.ip4_offset();
        let packet = &self.frame.head[offset..self.frame.captured as usize];
        let &first = packet.first().ok_or(Reason::BadLength)?;
        let header_length = usize::from(first & 0xf) * 4;
        if first >> 4 != 4 || header_length < IP4_HEADER {
            return Err(Reason::BadHeader);
        }
        let header = packet.get(..header_length).ok_or(Reason::BadLength)?;
        let checksum = match <&[u8; IP4_HEADER]>::try_from(header) {
            Ok(without_options) => frame::checksum(without_options),
            Err(_) => frame::checksum(header),
        };
        let total_length = usize::from(frame::field(header, TOTAL_LENGTH));
        if checksum != 0 {
            Err(Reason::BadChecksum)
        } else if total_length < header_length
            || offset + total_length > self.frame.wire_length as usize
        {
            Err(Reason::BadLength)
        } else if header[TTL] <= 1 {
            Err(Reason::TtlExpired)
        } else {
            Ok(())
        }
    }
}

/// The packets on their way through the graph. The lists never outgrow their first allocation.
pub(super) struct Batch {
    pub buffers: Vec<Buffer>,
    /// The buffers that go to the next node.
    pub passed: Vec<u16>,
    /// What waits for `error-drop`.
    pub dropped: Vec<Reason>,
    pub counters: Counters,
}

impl Batch {
    pub fn new() -> Self {
        let empty = Buffer {
            frame: Frame::new(&[], 0),
            start: 0,
            interface: 0,
            next_hop: 0,
        };
        Self {
            buffers: vec![empty; MAX_BATCH],
            passed: Vec::with_capacity(MAX_BATCH),
            dropped: Vec::with_capacity(MAX_BATCH),
            counters: Counters::default(),
        }
    }

    /// Also does a NIC's part: it copies each frame to a buffer, so the original never changes.
    pub fn ethernet_input(&mut self, frames: &[Frame], next_frame: &mut usize, arrived: usize) {
        let mut next = *next_frame;
        for (index, buffer) in (0..).zip(&mut self.buffers[..arrived]) {
            buffer.frame = frames[next];
            next = if next + 1 < frames.len() { next + 1 } else { 0 };
            match buffer.check_ethernet() {
                Ok(()) => self.passed.push(index),
                Err(reason) => self.dropped.push(reason),
            }
        }
        *next_frame = next;
    }

    pub fn ip4_input(&mut self) {
        self.passed.retain(|&index| {
            let verdict = self.buffers[usize::from(index)].check_ip4();
            verdict.map_err(|reason| self.dropped.push(reason)).is_ok()
        });
    }

    pub fn ip4_lookup(&mut self, routes: &Routes) {
        for &index in &self.passed {
            let buffer = &mut self.buffers[usize::from(index)];
            let address = &buffer.frame.head[buffer.ip4_offset() + DESTINATION..][..4];
            let address = u32::from_be_bytes([address[0], address[1], address[2], address[3]]);
            buffer.next_hop = routes.next_hop(address);
        }
    }

    pub fn ip4_rewrite(&mut self, routes: &Routes) {
        for &index in &self.passed {
            let buffer = &mut self.buffers[usize::from(index)];
            let neighbour = routes.neighbour(buffer.next_hop);
            let headers = &mut buffer.frame.head[usize::from(buffer.start)..];
            let (ethernet, ip4) =
                headers[..ETHERNET_HEADER + IP4_HEADER].split_at_mut(ETHERNET_HEADER);
            let before = frame::field(ip4, TTL);
            let checksum =
                frame::updated_checksum(frame::field(ip4, CHECKSUM), before, before - 0x100);
            ip4[TTL] -= 1;
            ip4[CHECKSUM..][..2].copy_from_slice(&checksum.to_be_bytes());
            ethernet.copy_from_slice(&neighbour.ethernet_header);
            buffer.interface = neighbour.interface;
        }
    }

    pub fn interface_output(&mut self) {
        for index in self.passed.drain(..) {
            let buffer = &self.buffers[usize::from(index)];
            let sent = &mut self.counters.sent[usize::from(buffer.interface)];
            sent.packets += 1;
            sent.bytes += u64::from(buffer.frame.wire_length - u32::from(buffer.start));
        }
    }

    pub fn error_drop(&mut self) {
        for reason in self.dropped.drain(..) {
            self.counters.dropped[reason as usize] += 1;
        }
    }
}
