//! A profile's new samples, as its client gets them.

use super::shared::Shared;
use super::store::{MOST_BYTES, SampleStore};
use crate::error::Error;
use crate::memory::{Reservation, Size};
use crate::probe::Span;
use crate::run::View;
use crate::snapshot::Brevity;
use crate::snapshot::samples::{Sample, Samples, Stack, WorkerSamples};
use crate::sys::thread::lock;

/// For a worker that has not begun or ended a dispatch since the profile started.
const UNKNOWN_NODE: &str = "(node unknown: no dispatch has ended)";
/// For a thread that was added, and does not call the hook.
const NO_NODE: &str = "(thread without nodes)";
/// The most that one worker's samples take, with their JSON.
const SAMPLES_SIZE: Size = Size::new(2 * MOST_BYTES, 1024);

pub(super) fn samples(
    profile: &Shared,
    view: View,
    memory: &Reservation,
) -> Result<Samples, Error> {
    let event = profile.event();
    let mut answer = Samples {
        event: event.name.clone(),
        is_clock: event.is_clock(),
        notes: view.notes,
        stack: profile.rings.plan.stack_bytes >> 10,
        ..Samples::default()
    };
    for row in view.rows {
        memory.keep_free(SAMPLES_SIZE + Size::new(512, 2) * view.names.len())?;
        let (taken, totals) = row.collector().map(SampleStore::take).unwrap_or_default();
        let instance = row.read(&view.names, Brevity::default());
        let mut samples = Vec::new();
        answer.dispatchers.extend(taken.dispatchers);
        for ((span, address, stack), [count, weight]) in taken.places {
            // A node may have been registered since this command began.
            let name = |id: u32| view.names.get(id as usize).cloned().unwrap_or("?".into());
            samples.push(Sample {
                node: match span {
                    Span::UNKNOWN if instance.has_no_hook => Some(NO_NODE.into()),
                    Span::UNKNOWN => Some(UNKNOWN_NODE.into()),
                    _ => span.node().map(name),
                },
                is_empty_poll: span.is_empty_poll(),
                address,
                stack,
                count,
                weight,
            });
        }
        let packets = Vec::from_iter(
            instance
                .nodes
                .into_iter()
                .map(|node| (node.name, node.packets)),
        );
        memory.take(Size::new(taken.bytes, samples.len()) + Size::of_list(&packets))?;
        answer.workers.push(WorkerSamples {
            name: instance.name,
            index: instance.index,
            problem: instance.problem,
            packets,
            totals,
            samples,
        });
    }
    let samples = answer.workers.iter().flat_map(|worker| &worker.samples);
    let addresses = samples
        .clone()
        .map(|sample| &sample.address)
        .chain(&answer.dispatchers);
    let of_stacks = samples
        .flat_map(|sample| &sample.stack)
        .flat_map(Stack::modules);
    answer.modules = lock(&profile.modules).files(
        addresses
            .filter_map(|address| address.module())
            .chain(of_stacks),
    );
    Ok(answer)
}
