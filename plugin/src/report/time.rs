//! A worker's shares of time in words, for the notes and for the program's own views.

use crate::metrics::{MUCH_PREEMPTED, WorkerTime};
use crate::text::{decimal, printable};

/// A shorter empty poll is not worth a mention.
const LONG_POLL_SECONDS: f64 = 1e-3;

/// From this percentage on, the time between nodes may be worth a search.
const MUCH_BETWEEN: f64 = 20.0;

impl WorkerTime {
    /// As in `60.0% busy, 30.0% in empty polls, 10.0% between nodes`.
    pub fn summary(&self) -> String {
        if self.has_no_hook {
            return "no dispatch of it was seen, so its work cannot be told from its waiting"
                .into();
        }
        let Some([busy, empty, between]) = self.percentages() else {
            return "too few of its dispatches were timed to divide its time".into();
        };
        let [busy, empty, between] = [busy, empty, between].map(|share| decimal(share, 1));
        let mut text = format!("{busy}% busy, {empty}% in empty polls, {between}% between nodes");
        if self.is_rough() {
            text += " (roughly: few dispatches were timed)";
        }
        text
    }

    /// The summary, its longest empty poll, and a warning if it lost much time.
    pub(super) fn note(&self) -> String {
        let mut note = self.summary() + ".";
        if self.is_sampled && self.percentages().is_some_and(|it| it[2] >= MUCH_BETWEEN) {
            note += " A rare long dispatch that was not sampled counts as between nodes.";
        }
        let longest = self.longest_empty_poll.as_ref();
        if let Some((seconds, node)) = longest.filter(|it| it.0 >= LONG_POLL_SECONDS) {
            let (milliseconds, node) = (1e3 * seconds, printable(node));
            note += &format!(" An empty poll of {node} took {milliseconds:.1} ms.");
        }
        if let Some(percent) = Some(self.most_preempted).filter(|&it| it >= MUCH_PREEMPTED) {
            note += &format!(
                " Warning: it waited for a CPU for {percent:.0}% of the time, and its times \
                 include those waits; give it a CPU of its own."
            );
        }
        note
    }
}
