//! What the `perfmon` program shares with the project's tests and benchmarks. This is not a stable
//! API: a host links `perfmon-plugin`.

#[doc(hidden)]
pub mod demo {
    pub mod forwarder;
}
#[doc(hidden)]
pub mod prometheus;
#[doc(hidden)]
pub mod recording;
