//! A worker's time, packets and queues in words, for the notes and for the program's own views.

use crate::metrics::{MUCH_PREEMPTED, WorkerTime};
use crate::snapshot::{QueueUse, Role};
use crate::text::{decimal, printable};

/// A shorter empty poll is not worth a mention.
const LONG_POLL_SECONDS: f64 = 1e-3;

/// From this percentage on, time outside the nodes may be worth a search.
const MUCH_BETWEEN: f64 = 20.0;

/// As in `7.31 Mpps`.
pub fn packet_rate(packets_a_second: f64) -> String {
    match packets_a_second {
        1e6.. => format!("{:.2} Mpps", packets_a_second / 1e6),
        1e3.. => format!("{:.1} kpps", packets_a_second / 1e3),
        _ => format!("{} pps", decimal(packets_a_second, 0)),
    }
}

impl QueueUse {
    /// As in `drains the ring to_workers at 1.20 Mpps, full 97% of the time`.
    pub fn summary(&self, seconds: f64) -> String {
        let verb = match self.role {
            Role::Producer => "feeds",
            Role::Consumer => "drains",
        };
        let others = match self.threads {
            0 | 1 => String::new(),
            2 => " with another thread".into(),
            threads => format!(" with {} other threads", threads - 1),
        };
        format!(
            "{verb} the ring {}{others} at {}, full {:.0}% of the time",
            printable(&self.name),
            packet_rate(self.packets as f64 / seconds),
            self.full_percent()
        )
    }
}

impl WorkerTime {
    /// As in `60.0% busy, 30.0% in empty polls, 10.0% between nodes`.
    pub fn summary(&self) -> String {
        let Some([busy, empty, between]) = self.percentages() else {
            return printable(&self.why_unknown()).into_owned();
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
        if let Some(([busy, _, between], in_calls)) =
            self.percentages().zip(self.in_calls_percent())
        {
            if self.is_sampled && between >= MUCH_BETWEEN {
                note += " A rare long dispatch that was not sampled counts as between nodes.";
            }
            if busy - in_calls >= MUCH_BETWEEN {
                note += &format!(
                    " Its nodes' calls take {in_calls:.0}% of its time, and the rest of its busy \
                     rounds goes on its loop and its polls in vain."
                );
            }
        }
        let longest = self.longest_empty_poll.as_ref();
        if let Some((seconds, node)) = longest.filter(|poll| poll.0 >= LONG_POLL_SECONDS) {
            let (milliseconds, node) = (1e3 * seconds, printable(node));
            note += &format!(" An empty poll of {node} took {milliseconds:.1} ms.");
        }
        if self.most_preempted >= MUCH_PREEMPTED {
            note += &format!(
                " Warning: it waited for a CPU for {:.0}% of the time, and its times \
                 include those waits; give it a CPU of its own.",
                self.most_preempted
            );
        }
        note
    }
}
