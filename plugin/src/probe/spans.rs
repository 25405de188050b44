//! Ties the records in a kernel's ring to the nodes that ran when they were written.
//!
//! An address does not tell the node, since nodes share helpers. So at each begin and end the worker
//! looks at the ring's head. If that has moved, it leaves a *mark*: the records up to here belong to
//! the span that is ending. The worker never reads a record.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::sys::memory::{SharedWord, Words};
use crate::sys::ring::{Record, Ring};

/// More than a ring has samples, or the smallest ring records of any kind.
const MOST_MARKS: usize = 4096;
/// Nodes whose ids are so far apart take turns to tell their dispatcher.
const DISPATCHERS: usize = 32;

/// What a worker is doing: a call of a node, an empty poll of one, or the gap after either.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub(crate) struct Span(pub(super) u32);

impl Span {
    /// Before the hook has first looked, a worker may be in any node.
    pub const UNKNOWN: Self = Self(Self::GAP.0 - 1);
    /// It lies above every node's id.
    pub(super) const GAP: Self = Self(1 << 30);
    const EMPTY_POLL: u32 = 1 << 31;

    /// The same span, known to be an empty poll or the gap after one.
    #[inline(always)]
    pub(super) fn idle_if(self, is_empty_poll: bool) -> Self {
        Self(self.0 | if is_empty_poll { Self::EMPTY_POLL } else { 0 })
    }

    pub fn node(self) -> Option<u32> {
        let node = self.0 & !Self::EMPTY_POLL;
        (node < Self::UNKNOWN.0).then_some(node)
    }

    /// Or the gap after one.
    pub fn is_empty_poll(self) -> bool {
        self.0 & Self::EMPTY_POLL != 0
    }
}

/// The span that a worker is in, for any thread to read while the worker is traced.
#[derive(Clone)]
pub(crate) struct CurrentSpan(pub(super) SharedWord);

impl CurrentSpan {
    pub(super) fn node(&self) -> Option<u32> {
        Span(self.0.load(Acquire)).node()
    }
}

/// One ring's marks.
pub(crate) struct SpanLog {
    pub(super) ring: Arc<Ring>,
    current: CurrentSpan,
    /// Whether the worker has begun to look at this ring.
    is_followed: AtomicBool,
    /// A ring of pairs: a head, and the span that ended there.
    marks: Words,
    marked_head: AtomicU64,
    marks_written: AtomicU64,
    marks_read: AtomicU64,
    /// The return addresses of the host's calls that ended dispatches with samples.
    dispatchers: [AtomicU64; DISPATCHERS],
}

impl SpanLog {
    pub fn new(ring: Arc<Ring>, current: CurrentSpan) -> io::Result<Self> {
        Ok(Self {
            marks: Words::zeroed(2 * MOST_MARKS)?,
            ring,
            current,
            is_followed: AtomicBool::new(false),
            marked_head: AtomicU64::new(0),
            marks_written: AtomicU64::new(0),
            marks_read: AtomicU64::new(0),
            dispatchers: Default::default(),
        })
    }

    fn mark(&self, number: u64) -> &[AtomicU64] {
        &self.marks[2 * number as usize % self.marks.len()..][..2]
    }

    /// For the worker: gives any new records to the span that is ending, and returns the head.
    pub(super) fn end_span(&self, span: Span, dispatcher: u64) -> u64 {
        let head = self.ring.head();
        let is_followed = self.is_followed.load(Relaxed);
        if head != self.marked_head.load(Relaxed) {
            let span = if is_followed { span } else { Span::UNKNOWN };
            let count = self.marks_written.load(Relaxed);
            self.mark(count)[0].store(head, Relaxed);
            self.mark(count)[1].store(span.0.into(), Relaxed);
            if let Some(node) = span.node() {
                self.dispatchers[node as usize % DISPATCHERS].store(dispatcher, Relaxed);
            }
            self.marks_written.store(count + 1, Release);
            self.marked_head.store(head, Relaxed);
        }
        if !is_followed {
            self.is_followed.store(true, Release);
        }
        head
    }

    /// Those that have been seen since the last call.
    pub fn take_dispatchers(&self) -> impl Iterator<Item = u64> {
        let seen = self
            .dispatchers
            .iter()
            .filter(|address| address.load(Relaxed) != 0);
        seen.map(|address| address.swap(0, Relaxed))
    }

    /// Gives each new record with its span, and returns the least room that the ring had. One thread
    /// at a time may do so.
    pub fn drain(&self, mut take: impl FnMut(Span, &Record)) -> usize {
        // In this order, a record that no mark covers is of the span that was seen to be open.
        let head = self.ring.head();
        let open = match self.is_followed.load(Acquire) {
            true => Span(self.current.0.load(Acquire)),
            false => Span::UNKNOWN,
        };
        let written = self.marks_written.load(Acquire);
        let marks = (self.marks_read.swap(written, Relaxed)..written).map(|number| {
            let [end, span] = [0, 1].map(|word| self.mark(number)[word].load(Relaxed));
            (end, Span(span as u32))
        });
        let mut most_unread = 0;
        for (end, span) in marks.chain([(head, open)]) {
            // An unknown span is only a moment at the start, unless the worker is stuck in it.
            let is_wanted = span != Span::UNKNOWN || open == Span::UNKNOWN;
            let unread = self.ring.read_until(end, |record| {
                if is_wanted {
                    take(span, record);
                }
            });
            most_unread = unread.max(most_unread);
        }
        self.ring.capacity().saturating_sub(most_unread as usize)
    }
}
