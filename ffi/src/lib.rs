//! The C ABI. `include/perfmon.h` is generated from this crate, and its comments are these.

mod attached;
mod boundary;
mod gauges;
mod instance;
mod worker;

pub use attached::*;
pub use gauges::*;
pub use instance::*;
pub use worker::*;

/// What a function returns. Any negative number is a failure; later releases may add some.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum Status {
    /// It worked.
    Ok = 0,
    /// A pointer is null, text is not UTF-8, or a command or name is malformed or unknown.
    Invalid = -1,
    /// The command does not fit the state, such as `perfmon stop` when nothing runs.
    State = -2,
    /// This machine cannot count it.
    Unsupported = -3,
    /// The process lacks a privilege.
    Permission = -4,
    /// A limit was reached: descriptors, memory, nodes, workers or a length.
    Limit = -5,
    /// Someone else holds it: the counters, the socket or the host's hook.
    Busy = -6,
    /// A system call failed for another reason.
    System = -7,
    /// A fault in perfmon itself. The host can go on.
    Internal = -8,
}

const _: () = {
    use perfmon_plugin::Code;
    assert!(Status::Invalid as i32 == Code::Invalid as i32);
    assert!(Status::State as i32 == Code::State as i32);
    assert!(Status::Unsupported as i32 == Code::Unsupported as i32);
    assert!(Status::Permission as i32 == Code::Permission as i32);
    assert!(Status::Limit as i32 == Code::Limit as i32);
    assert!(Status::Busy as i32 == Code::Busy as i32);
    assert!(Status::System as i32 == Code::System as i32);
    assert!(Status::Internal as i32 == Code::Internal as i32);
};
