//! Watches a running host: borrows its counters, starts bundles and takes snapshots.

use anyhow::{Context, Result};
use perfmon_plugin::Code;
use perfmon_plugin::snapshot::Snapshot;
use perfmon_plugin::socket::Client;

use crate::client::Host;

/// The host's counters, on loan. Whatever ran before resumes with its totals when this is dropped,
/// or when the program dies and so closes the connection.
pub struct Loan {
    client: Client,
    intervals: Intervals,
    /// A host that has stopped answering must not be waited for again.
    is_lost: bool,
}

impl Loan {
    /// Connects and borrows. Others are told that `holder` has the counters.
    pub fn new(host: &Host, holder: &str) -> Result<Self> {
        let mut client = host.connect()?;
        client.command(&format!("perfmon borrow {holder}"))?;
        Ok(Self {
            client,
            intervals: Intervals::default(),
            is_lost: false,
        })
    }

    /// Gives any command on the loan's connection.
    pub fn command(&mut self, line: &str) -> Result<String, perfmon_plugin::Error> {
        let answer = self.client.command(line);
        self.is_lost = answer.as_ref().is_err_and(|e| e.code() == Code::System);
        answer
    }

    /// Ends the loan's run, if it has one, and starts a bundle: its name, then any options of
    /// `perfmon start`. Gives the host's remarks, such as the columns that this CPU lacks.
    pub fn start(&mut self, bundle: &str) -> Result<String, perfmon_plugin::Error> {
        self.intervals = Intervals::default();
        self.command("perfmon reset")?;
        self.command(&format!("perfmon start bundle {bundle}"))
    }

    /// The totals since the start.
    pub fn snapshot(&mut self) -> Result<Snapshot> {
        parse(&self.command(SHOW_SNAPSHOT)?)
    }

    /// What was counted since the last call, or else since the start.
    pub fn interval(&mut self) -> Result<Snapshot> {
        let now = self.snapshot()?;
        Ok(self.intervals.up_to(now))
    }
}

impl Drop for Loan {
    /// Closing would do, but then the program could end before the host's run has resumed.
    fn drop(&mut self) {
        if !self.is_lost {
            let _ = self.client.command("perfmon give-back");
        }
    }
}

/// Cuts a host's growing totals into intervals.
#[derive(Default)]
pub struct Intervals {
    /// The sum of the intervals so far, not the last snapshot: that may lack a tally that a worker
    /// was stopped in the middle of, which the next interval would then count all over again.
    given: Option<Snapshot>,
}

impl Intervals {
    /// What `now` has that no earlier interval had.
    pub fn up_to(&mut self, now: Snapshot) -> Snapshot {
        match &mut self.given {
            Some(given) if given.header.run == now.header.run => {
                let interval = now.since(given);
                given.add(&interval);
                interval
            }
            given => given.insert(now).clone(),
        }
    }
}

/// The command whose answer [`parse`] reads.
pub const SHOW_SNAPSHOT: &str = "show perfmon snapshot";

/// Reads a host's snapshot.
pub fn parse(answer: &str) -> Result<Snapshot> {
    serde_json::from_str(answer)
        .context("cannot read the host's totals: use a perfmon as new as the host's library")
}
