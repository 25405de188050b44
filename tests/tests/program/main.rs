//! The `perfmon` program, as a user runs it.

mod demo_captures;
mod demo_runs;
mod diagnose;
mod doctor;
mod loaded_tools;
mod no_harm;
mod profile;
mod recordings;
mod shell;
mod top;
mod versions;
