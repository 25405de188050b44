//! Ties the kernel's samples of a worker's addresses to its nodes.
//!
//! An address does not tell the node, since nodes share helpers. So at each begin and end the worker
//! looks at the ring's head. If that has moved, it leaves a *mark*: the records up to here belong to
//! the span that is ending. The worker never reads a record.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use crossbeam::utils::CachePadded;

use crate::counters::{Sampled, SampledEvent};
use crate::sys::memory::Words;

/// No record is smaller, so a full ring has no more marks than its bytes over this.
const SMALLEST_RECORD: usize = 16;
const LARGEST_RECORD: u64 = 64;

/// What a worker is doing: a call of a node, an empty poll of one, or the gap after either.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span(u32);

impl Span {
    /// Before the hook has first looked, a worker may be in any node.
    pub const UNKNOWN: Self = Self(u32::MAX - 3);

    pub(super) fn call(node: u32) -> Self {
        Self(node << 1)
    }

    pub(super) fn between(follows_an_empty_poll: bool) -> Self {
        Self((u32::MAX - 1) | u32::from(follows_an_empty_poll))
    }

    pub fn node(self) -> Option<u32> {
        (self < Self::UNKNOWN).then_some(self.0 >> 1)
    }

    /// Or the gap after one.
    pub fn is_empty_poll(self) -> bool {
        self.0 & 1 == 1
    }
}

/// One worker's sampled event, and its marks.
pub(crate) struct SampleLog {
    pub event: SampledEvent,
    /// A ring of pairs: a head, and the span that ended there.
    marks: Words,
    worker: CachePadded<Written>,
    marks_read: AtomicU64,
}

/// Only the worker writes these.
struct Written {
    seen_head: AtomicU64,
    marks: AtomicU64,
    span: AtomicU32,
}

impl SampleLog {
    pub fn new(event: SampledEvent) -> io::Result<Self> {
        let marks = Words::zeroed(2 * event.ring.capacity() / SMALLEST_RECORD)?;
        let worker = Written {
            seen_head: AtomicU64::new(0),
            marks: AtomicU64::new(0),
            span: AtomicU32::new(Span::UNKNOWN.0),
        };
        Ok(Self {
            event,
            marks,
            worker: worker.into(),
            marks_read: AtomicU64::new(0),
        })
    }

    fn mark(&self, number: u64) -> &[AtomicU64] {
        &self.marks[2 * number as usize % self.marks.len()..][..2]
    }

    /// For the worker, as one span ends and the next begins.
    #[inline(always)]
    pub(super) fn enter(&self, next: Span, was_empty_poll: bool) {
        let head = self.event.ring.head();
        if head != self.worker.seen_head.load(Relaxed) {
            self.leave_mark(head, was_empty_poll);
        }
        self.worker.span.store(next.0, Release);
    }

    #[cold]
    fn leave_mark(&self, head: u64, was_empty_poll: bool) {
        let (count, span) = (
            self.worker.marks.load(Relaxed),
            self.worker.span.load(Relaxed),
        );
        let is_poll = was_empty_poll && Span(span).node().is_some();
        self.mark(count)[0].store(head, Relaxed);
        self.mark(count)[1].store((span | u32::from(is_poll)).into(), Relaxed);
        self.worker.marks.store(count + 1, Release);
        self.worker.seen_head.store(head, Relaxed);
    }

    /// Gives each new record with its span, and says whether the ring was full. One thread at a
    /// time may do so.
    pub fn drain(&self, mut take: impl FnMut(Span, Sampled)) -> bool {
        // In this order, a record that no mark covers is of the span that was seen to be open.
        let head = self.event.ring.head();
        let open = Span(self.worker.span.load(Acquire));
        let marks = self.worker.marks.load(Acquire);
        let unread = self.marks_read.swap(marks, Relaxed)..marks;
        let marked = unread.map(|number| self.mark(number));
        let marked = marked.map(|it| (it[0].load(Relaxed), Span(it[1].load(Relaxed) as u32)));
        let mut most_unread = 0;
        for (end, span) in marked.chain([(head, open)]) {
            // An unknown span is only a moment at the start, unless the worker is stuck in it.
            let is_wanted = span != Span::UNKNOWN || open == Span::UNKNOWN;
            let unread = self.event.ring.read_until(end, |record| {
                if let Some(sampled) = Sampled::decode(record).filter(|_| is_wanted) {
                    take(span, sampled);
                }
            });
            most_unread = unread.max(most_unread);
        }
        most_unread + LARGEST_RECORD >= self.event.ring.capacity() as u64
    }
}
