//! Stalls as a trace in Perfetto's format: a track for each worker, and one under it for the kernel.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use perfmon_cli::recording::Destination;
use perfmon_plugin::internal::report::stalls::{BETWEEN, explanation};
use perfmon_plugin::internal::snapshot::stalls::{Cause, Dispatch, Stall, Stalls};
use prost::Message;

/// The track that holds the workers' tracks.
const ROOT: u64 = 1;
const SLICE_BEGIN: u32 = 1;
const SLICE_END: u32 = 2;

// The few fields of Perfetto's messages that are needed here, under its own names.

#[derive(Message)]
struct Trace {
    #[prost(message, repeated, tag = 1)]
    packet: Vec<TracePacket>,
}

#[derive(Clone, PartialEq, Message)]
struct TracePacket {
    #[prost(uint64, tag = 8)]
    timestamp: u64,
    #[prost(uint32, tag = 10)]
    trusted_packet_sequence_id: u32,
    #[prost(message, optional, tag = 11)]
    track_event: Option<TrackEvent>,
    #[prost(message, optional, tag = 60)]
    track_descriptor: Option<TrackDescriptor>,
}

#[derive(Clone, PartialEq, Message)]
struct TrackDescriptor {
    #[prost(uint64, tag = 1)]
    uuid: u64,
    #[prost(string, tag = 2)]
    name: String,
    #[prost(uint64, tag = 5)]
    parent_uuid: u64,
}

#[derive(Clone, PartialEq, Message)]
struct TrackEvent {
    #[prost(message, repeated, tag = 4)]
    debug_annotations: Vec<DebugAnnotation>,
    #[prost(uint32, tag = 9)]
    r#type: u32,
    #[prost(uint64, tag = 11)]
    track_uuid: u64,
    #[prost(string, repeated, tag = 22)]
    categories: Vec<String>,
    #[prost(string, tag = 23)]
    name: String,
}

#[derive(Clone, PartialEq, Message)]
struct DebugAnnotation {
    #[prost(string, tag = 6)]
    string_value: String,
    #[prost(string, tag = 10)]
    name: String,
}

/// An earlier trace can be made again, so it needs no protection.
pub fn destination(path: &Path, may_replace: bool) -> Result<Destination> {
    Destination::replacing_its_like(path, &encode(&Stalls::default()), may_replace)
}

/// Its time stamps are nanoseconds since 1970.
pub fn encode(stalls: &Stalls) -> Vec<u8> {
    let mut workers = BTreeMap::<_, Vec<_>>::new();
    for worker in &stalls.workers {
        workers.insert((worker.worker_index, &worker.worker), Vec::new());
    }
    for stall in &stalls.stalls {
        let worker = workers.entry((stall.worker_index, &stall.worker));
        worker.or_default().push(stall);
    }
    let mut packet = Track::new(ROOT, "perfmon stalls", 0).packets;
    for (number, ((_, name), stalls)) in (1..).zip(workers) {
        let mut own = Track::new(2 * number, name, ROOT);
        let mut kernel = Track::new(2 * number + 1, "kernel", own.uuid);
        own.add_dispatches(&stalls);
        stalls.iter().for_each(|it| kernel.add_kernel_events(it));
        packet.extend(own.packets.into_iter().chain(kernel.packets));
    }
    Trace { packet }.encode_to_vec()
}

struct Track {
    uuid: u64,
    packets: Vec<TracePacket>,
    /// When its last slice ended.
    end: u64,
}

impl Track {
    fn new(uuid: u64, name: &str, parent_uuid: u64) -> Self {
        let descriptor = TrackDescriptor {
            uuid,
            name: name.into(),
            parent_uuid,
        };
        let packet = TracePacket {
            track_descriptor: Some(descriptor),
            trusted_packet_sequence_id: 1,
            ..TracePacket::default()
        };
        Self {
            uuid,
            packets: vec![packet],
            end: 0,
        }
    }

    /// `span` is a start and a length, in microseconds from the stall's start.
    fn add_slice(
        &mut self,
        stall: &Stall,
        span: (f64, f64),
        (category, name): (&str, &str),
        facts: &[(&str, String)],
    ) {
        let origin = stall.unix_microseconds.saturating_mul(1000);
        let at = |microseconds: f64| origin.saturating_add_signed((1e3 * microseconds) as i64);
        // Rounding must not make slices overlap.
        let start = at(span.0).max(self.end);
        self.end = at(span.0 + span.1).max(start);
        let facts = facts.iter().map(|(name, value)| DebugAnnotation {
            name: (*name).into(),
            string_value: value.clone(),
        });
        let begin = TrackEvent {
            debug_annotations: facts.collect(),
            r#type: SLICE_BEGIN,
            track_uuid: self.uuid,
            categories: vec![category.into()],
            name: name.into(),
        };
        let end = TrackEvent {
            r#type: SLICE_END,
            track_uuid: self.uuid,
            ..TrackEvent::default()
        };
        let events = [(start, begin), (self.end, end)];
        self.packets
            .extend(events.map(|(timestamp, event)| TracePacket {
                timestamp,
                trusted_packet_sequence_id: 1,
                track_event: Some(event),
                track_descriptor: None,
            }));
    }

    fn add_dispatch(&mut self, stall: &Stall, it: &Dispatch) {
        let (span, facts) = (
            (it.start, it.microseconds),
            [("packets", it.packets.to_string())],
        );
        self.add_slice(stall, span, ("dispatch", &it.node), &facts);
    }

    /// Stalls that are close together share the dispatches between them, which are drawn once.
    fn add_dispatches(&mut self, stalls: &[&Stall]) {
        let mut drawn = 0;
        for (place, stall) in stalls.iter().enumerate() {
            // The numbers start again when a worker comes back.
            let undrawn = stall.dispatches_before.checked_sub(drawn);
            let old = (stall.before.len()).saturating_sub(undrawn.unwrap_or(u64::MAX) as usize);
            (stall.before[old..].iter()).for_each(|it| self.add_dispatch(stall, it));

            let node = stall.node.as_deref().unwrap_or(BETWEEN);
            let mut facts = vec![("time", stall.time.clone()), ("cause", explanation(stall))];
            facts.extend(stall.packets.map(|it| ("packets", it.to_string())));
            let name = format!("stall in {node}: {}", stall.cause.name());
            self.add_slice(stall, (0.0, stall.microseconds), ("stall", &name), &facts);

            drawn = stall.dispatches_before + u64::from(stall.node.is_some());
            let next = stalls.get(place + 1);
            let until_next = next.and_then(|it| it.dispatches_before.checked_sub(drawn));
            for it in (stall.after.iter()).take(until_next.unwrap_or(u64::MAX) as usize) {
                self.add_dispatch(stall, it);
                drawn += 1;
            }
        }
    }

    fn add_kernel_events(&mut self, stall: &Stall) {
        for event in &stall.events {
            let name = match (event.cause, &event.by) {
                (Cause::PageFaults, _) => format!("page faults: {}", event.count),
                (cause, Some(by)) => format!("{}: {by}", cause.name()),
                (cause, None) => cause.name().into(),
            };
            self.add_slice(
                stall,
                (event.start, event.microseconds),
                ("kernel", &name),
                &[],
            );
        }
    }
}
