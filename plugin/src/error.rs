//! What goes wrong, as a number for programs and a sentence for people.

/// The kind of a failure. The C ABI returns these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
#[non_exhaustive]
pub enum Code {
    /// A command, name or argument is malformed or unknown.
    Invalid = -1,
    /// The command does not fit the state, such as `stop` when nothing runs.
    State = -2,
    /// This machine cannot count it.
    Unsupported = -3,
    /// The process lacks a privilege.
    Permission = -4,
    /// A limit was reached: descriptors, memory, nodes or workers.
    Limit = -5,
    /// Someone else holds it: the counters, the socket or the host's hook.
    Busy = -6,
    /// A system call failed for another reason.
    System = -7,
    /// A fault in perfmon itself.
    Internal = -8,
}

impl Code {
    /// A number that a newer host may send is taken for [`Self::Internal`].
    pub(crate) fn from_number(number: i32) -> Self {
        use Code::*;
        let codes = [Invalid, State, Unsupported, Permission, Limit, Busy, System];
        let known = codes.into_iter().find(|&code| code as i32 == number);
        known.unwrap_or(Internal)
    }
}

/// A failure, with its cause and remedy in words.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    code: Code,
    message: String,
}

impl Error {
    /// An error of this kind.
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
        }
    }

    /// The kind.
    pub fn code(&self) -> Code {
        self.code
    }
}
