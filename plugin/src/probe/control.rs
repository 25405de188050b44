//! The commands' end of a worker's hook.

use std::io;
use std::sync::Arc;

use super::attachment::{HookMemory, Unclaimed};
use super::config::WorkerConfig;
use super::mailbox::Mailbox;
use super::progress::Progress;
use super::spans::CurrentSpan;

/// A config as the commands hold it. Dropping the last one may close descriptors and unmap memory.
pub(crate) type SentConfig = Arc<Option<WorkerConfig>>;

pub(crate) struct WorkerControl {
    hook: HookMemory,
    mailbox: Arc<Mailbox<Option<WorkerConfig>>>,
    current: SentConfig,
    /// Earlier configs, which the worker may still hold. Keeping them spares it from freeing them.
    retired: Vec<SentConfig>,
    /// The config that measures nothing.
    rest: SentConfig,
}

impl WorkerControl {
    /// With its hook, which any one thread may claim.
    pub fn new() -> io::Result<(Self, Unclaimed)> {
        let (mailbox, rest) = (Arc::new(Mailbox::new()), Arc::new(None));
        let hook = Unclaimed::new(mailbox.clone())?;
        let control = Self {
            hook: hook.memory(),
            mailbox,
            current: rest.clone(),
            retired: Vec::new(),
            rest,
        };
        Ok((control, hook))
    }

    pub fn current_span(&self) -> CurrentSpan {
        self.hook.current_span()
    }

    pub fn progress(&self) -> Progress {
        Progress(self.hook.clone())
    }

    /// What the hook was last given.
    pub fn config(&self) -> &SentConfig {
        &self.current
    }

    /// Every dispatch that begins after this returns follows the config.
    pub fn assign(&mut self, config: SentConfig) {
        self.mailbox.post(config.clone(), self.hook.signals());
        let last = std::mem::replace(&mut self.current, config);
        if last.is_some() {
            self.retired.push(last);
        }
    }

    /// No dispatch that begins after this returns is counted.
    pub fn rest(&mut self) {
        self.assign(self.rest.clone());
    }

    /// The configs that the worker has let go of, for the caller to drop.
    pub fn reclaim(&mut self) -> Vec<SentConfig> {
        let is_free = |config: &mut SentConfig| Arc::strong_count(config) == 1;
        self.retired.extract_if(.., is_free).collect()
    }

    /// Whether it has yet to let go of one.
    pub fn has_retired(&self) -> bool {
        !self.retired.is_empty()
    }
}
