//! What a host tells of its lost packets, its queues and its barrier.

use std::sync::Arc;

use super::Perfmon;
use crate::error::Error;
use crate::snapshot::drops::DropKind;
use crate::workers::{DropCounter, Facts, QueueGauge};

impl Perfmon {
    fn facts(&self) -> Result<&Facts, Error> {
        self.controller.refuse_if_forked()?;
        Ok(&self.controller.facts)
    }

    /// The counter of the packets that are lost in this place for this reason, which is made if it is new.
    ///
    /// ```
    /// use perfmon_plugin::{DropKind, Perfmon};
    ///
    /// let perfmon = Perfmon::new(Default::default());
    /// let unsent = perfmon.register_drop("eth0", DropKind::Refused, "send queue full")?;
    /// perfmon.command("perfmon watch stalls")?;
    /// unsent.add(12);
    /// assert!(perfmon.command("show perfmon drops")?.starts_with("12 packets lost"));
    /// # Ok::<(), perfmon_plugin::Error>(())
    /// ```
    pub fn register_drop(
        &self,
        place: &str,
        kind: DropKind,
        reason: &str,
    ) -> Result<Arc<DropCounter>, Error> {
        self.facts()?.gauges().counter(place, kind, reason)
    }

    /// The gauge of the queue of this name, likewise. `size` is the most that it holds, or 0 if that is not known.
    pub fn register_queue(&self, name: &str, size: u64) -> Result<Arc<QueueGauge>, Error> {
        self.facts()?.gauges().queue(name, false, size)
    }

    /// The same for a pool of so many buffers.
    pub fn register_pool(&self, name: &str, size: u64) -> Result<Arc<QueueGauge>, Error> {
        self.facts()?.gauges().queue(name, true, size)
    }

    /// Says why packets can be lost in this place with no count, so that no view claims that none
    /// were. No reason takes that back.
    pub fn mark_uncounted(
        &self,
        place: &str,
        kind: DropKind,
        reason: Option<&str>,
    ) -> Result<(), Error> {
        self.facts()?.gauges().mark_uncounted(place, kind, reason)
    }

    /// For a host that reads its counters and queues only when asked. Call it before any run.
    ///
    /// While a run wants them, a thread of the library's calls `callback` with true every few
    /// milliseconds, and it returns whether it could bring them up to date. A last call has false.
    pub fn on_look(
        &self,
        callback: impl FnMut(bool) -> bool + Send + 'static,
    ) -> Result<(), Error> {
        self.facts()?.set_callback(Box::new(callback))
    }

    /// Names the command or message for which workers wait at the barrier, from now until the next call.
    pub fn name_barrier(&self, by: &str) {
        if let Ok(facts) = self.facts() {
            facts.name_barrier(by);
        }
    }
}
