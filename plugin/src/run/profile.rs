//! A profile's new samples, as its client gets them.

use super::view::View;
use crate::bundle::Pmu;
use crate::error::{Code, Error};
use crate::memory::{Reservation, Size};
use crate::probe::Span;
use crate::snapshot::Brevity;
use crate::snapshot::samples::{Sample, Samples, WorkerSamples};
use crate::sys::thread::lock;

/// The kernel's `cpu-clock` and `task-clock`.
const CLOCKS: [u64; 2] = [0, 1];
/// For a worker that has not begun or ended a dispatch since the profile started.
const UNKNOWN_NODE: &str = "(node unknown: no dispatch has ended)";
/// The most that one worker's samples take, with their JSON.
const SAMPLES_SIZE: Size = Size::new(2 << 20, 1024);

impl View {
    /// Takes the samples that have come since the last call.
    pub fn samples(self, memory: &Reservation) -> Result<Samples, Error> {
        if !self.setup.is_profile {
            let message = "no profile runs on this connection: give `perfmon sample EVENT` first";
            return Err(Error::new(Code::State, message));
        }
        let event = &self.setup.cores[0].proven.plan.events[0];
        let mut answer = Samples {
            event: event.name.clone(),
            is_clock: event.pmu == Pmu::Software && CLOCKS.contains(&event.config),
            notes: self.notes,
            ..Samples::default()
        };
        let mut modules = lock(&self.modules);
        modules.refresh();
        for worker in self.workers {
            memory.keep_free(SAMPLES_SIZE + Size::new(512, 2) * self.names.len())?;
            let (places, totals) = worker.samples.take();
            let samples = places
                .into_iter()
                .map(|((span, address), [count, weight])| {
                    let found = modules.find(address);
                    let module = found.map(|(module, _)| {
                        let known = answer.modules.iter().position(|it| it == module);
                        known.unwrap_or_else(|| {
                            answer.modules.push(module.clone());
                            answer.modules.len() - 1
                        })
                    });
                    // A node may have been registered since this command began.
                    let name = |id: u32| self.names.get(id as usize).cloned().unwrap_or("?".into());
                    Sample {
                        node: match span {
                            Span::UNKNOWN => Some(UNKNOWN_NODE.into()),
                            _ => span.node().map(name),
                        },
                        is_empty_poll: span.is_empty_poll(),
                        module,
                        address: found.map_or(address, |it| it.1),
                        count,
                        weight,
                    }
                });
            let samples: Vec<_> = samples.collect();
            let instance = worker.read(&self.names, Brevity::default());
            let packets = instance.nodes.into_iter().map(|it| (it.name, it.packets));
            let packets: Vec<_> = packets.collect();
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
}
