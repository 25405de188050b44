//! One source's run: its events and totals, from `start` to `reset`.
//!
//! Several runs may go on at once. They share each worker's hook, which then measures all that any
//! of them needs into one table, and each run reads its own part of that table.
//!
//! Nothing here waits. What takes system calls is handed to the caller, to do without a lock.

mod events;
mod hook;
mod lifetime;
mod row;
mod scheduling;
mod source;
mod stopwatch;
mod table;
mod view;

pub(crate) use events::MissingEvents;
pub(crate) use hook::{WorkerEntry, no_room_for_table};
pub(crate) use lifetime::Run;
pub(crate) use source::{Collector, Events, Source, downcast};
pub(crate) use view::{History, View};
