//! How a scrape gets a fresh page from a watcher.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::time::{Duration, Instant};

use perfmon_cli::prometheus::page;

use super::http;

/// How long a scrape waits for the host. Prometheus gives up after 10 seconds.
pub const PATIENCE: Duration = Duration::from_secs(5);

/// The way to ask a watcher for its page.
pub struct Asker(SyncSender<Sender<Arc<str>>>);

/// A page that has been asked for.
pub struct Question(Receiver<Arc<str>>);

impl Asker {
    pub fn new() -> (Self, Receiver<Sender<Arc<str>>>) {
        let (sender, receiver) = mpsc::sync_channel(http::MAX_CONNECTIONS);
        (Self(sender), receiver)
    }

    pub fn ask(&self) -> Question {
        let (reply, answer) = mpsc::channel();
        // If too many are waiting, the answer is that the host is silent.
        let _ = self.0.try_send(reply);
        Question(answer)
    }
}

impl Question {
    pub fn answer(self, deadline: Instant) -> Arc<str> {
        let page = self
            .0
            .recv_timeout(deadline.saturating_duration_since(Instant::now()));
        page.unwrap_or_else(|_| page::host_is_silent().into())
    }
}
