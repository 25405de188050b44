//! A profile's new samples, as its client gets them.

use super::store::SampleStore;
use crate::bundle::Event;
use crate::error::Error;
use crate::memory::{Reservation, Size};
use crate::probe::Span;
use crate::run::View;
use crate::snapshot::Brevity;
use crate::snapshot::samples::{Module, Sample, Samples, WorkerSamples};
use crate::sources::modules::Modules;

/// For a worker that has not begun or ended a dispatch since the profile started.
const UNKNOWN_NODE: &str = "(node unknown: no dispatch has ended)";
/// For a thread that was added, and does not call the hook.
const NO_NODE: &str = "(thread without nodes)";
/// The most that one worker's samples take, with their JSON.
const SAMPLES_SIZE: Size = Size::new(2 << 20, 1024);

pub(super) fn samples(
    event: &Event,
    view: View,
    modules: &mut Modules,
    memory: &Reservation,
) -> Result<Samples, Error> {
    let mut answer = Samples {
        event: event.name.clone(),
        is_clock: event.is_clock(),
        notes: view.notes,
        ..Samples::default()
    };
    modules.refresh();
    for row in view.rows {
        memory.keep_free(SAMPLES_SIZE + Size::new(512, 2) * view.names.len())?;
        let (places, totals) = row.collector().map(SampleStore::take).unwrap_or_default();
        let instance = row.read(&view.names, Brevity::default());
        let mut samples = Vec::new();
        for ((span, address), [count, weight]) in places {
            // A node may have been registered since this command began.
            let name = |id: u32| view.names.get(id as usize).cloned().unwrap_or("?".into());
            let found = modules.find(address);
            samples.push(Sample {
                node: match span {
                    Span::UNKNOWN if instance.has_no_hook => Some(NO_NODE.into()),
                    Span::UNKNOWN => Some(UNKNOWN_NODE.into()),
                    _ => span.node().map(name),
                },
                is_empty_poll: span.is_empty_poll(),
                module: found.map(|(module, _)| index_of(module, &mut answer.modules)),
                address: found.map_or(address, |(_, offset)| offset),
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
        memory.take(Size::of_list(&samples) + Size::of_list(&packets))?;
        answer.workers.push(WorkerSamples {
            name: instance.name,
            index: instance.index,
            problem: instance.problem,
            packets,
            totals,
            samples,
        });
    }
    Ok(answer)
}

/// Adds it to the list, if it is new.
fn index_of(module: &Module, list: &mut Vec<Module>) -> usize {
    (list.iter().position(|known| known == module)).unwrap_or_else(|| {
        list.push(module.clone());
        list.len() - 1
    })
}
