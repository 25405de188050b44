//! What a thread does around each call of a graph's node.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::bindings::{Pool, binding, replace};
use crate::local::{AFTER_A_NODE, IN_A_CALL, aside, local};
use crate::scanner::{EPOCH, PROCESS_OFFSET};
use crate::worker::Thread;

// A thread may be cancelled in a node's system call, and then unwinds through this.
type NodeFunction = unsafe extern "C-unwind" fn(usize, usize, usize, u16) -> u16;

/// # Safety
/// The stub has been bound to a node.
#[inline(always)]
unsafe fn function_of(stub: u32) -> NodeFunction {
    // SAFETY: passed on from the caller.
    unsafe { std::mem::transmute(binding(stub).function.load(Relaxed)) }
}

pub unsafe extern "C-unwind" fn node(
    graph: usize,
    node: usize,
    objects: usize,
    count: u16,
    stub: u32,
) -> u16 {
    let (local, state) = (local(), EPOCH.get() + AFTER_A_NODE);
    // SAFETY: the program calls a stub as it would the node. In an epoch the thread is set.
    unsafe {
        if local.state.get() != state {
            return node_slowly(graph, node, objects, count, stub);
        }
        local.state.set(IN_A_CALL);
        let returned = measure_node(&*local.thread.get(), graph, node, objects, count, stub);
        local.state.set(state);
        returned
    }
}

#[inline(always)]
unsafe fn measure_node(
    thread: &Thread,
    graph: usize,
    node: usize,
    objects: usize,
    count: u16,
    stub: u32,
) -> u16 {
    // SAFETY: passed on from the caller, whose own hook it is. The scanner found `process` there.
    unsafe {
        let (id, function) = (binding(stub).key.load(Relaxed), function_of(stub));
        thread.hook().begin(id);
        let returned = function(graph, node, objects, count);
        // Only a source is given nothing. Any other node has handled what it was given.
        thread
            .hook()
            .end(if count == 0 { returned } else { count }.into());
        if !thread.polls.get() {
            note_source(thread, count == 0);
        }
        let process: &AtomicUsize =
            &*std::ptr::with_exposed_provenance(node + PROCESS_OFFSET.load(Relaxed));
        if process.load(Relaxed) != thread.host.dpdk.stubs.address_of(stub) {
            wrap_again(thread, process, id);
        }
        returned
    }
}

#[cold]
#[inline(never)]
fn note_source(thread: &Thread, is_source: bool) {
    thread.polls.set(is_source);
    if !is_source {
        thread.hook().excuse_gap();
    }
}

/// A node may replace its own function, and the scanner would not notice in time for its next call.
#[cold]
#[inline(never)]
fn wrap_again(thread: &Thread, process: &AtomicUsize, id: u32) {
    let (stubs, function) = (thread.host.dpdk.stubs, process.load(Relaxed));
    // An idle hook means that it was the scanner, taking the stubs out.
    if function != 0 && stubs.at(function).is_none() && !thread.hook().is_idle() {
        replace(
            process,
            function,
            stubs.bind(Pool::Node, id, function).unwrap_or(function),
        );
    }
}

#[cold]
#[inline(never)]
unsafe extern "C-unwind" fn node_slowly(
    graph: usize,
    node: usize,
    objects: usize,
    count: u16,
    stub: u32,
) -> u16 {
    let (local, epoch) = (local(), EPOCH.get());
    // SAFETY: as in `node`.
    let run_bare = || unsafe { function_of(stub)(graph, node, objects, count) };
    let last_state = local.state.replace(IN_A_CALL);
    if last_state == IN_A_CALL {
        return run_bare();
    }
    // The stubs in a graph that a parent wrapped have that parent's ids.
    let thread = aside(|| {
        local
            .attached(last_state, epoch)
            .filter(|_| PROCESS_OFFSET.load(Relaxed) != 0)
    });
    let (returned, state) = match thread {
        Some(thread) => {
            thread.rounds.restart();
            // SAFETY: as in `node`.
            (
                unsafe { measure_node(thread, graph, node, objects, count, stub) },
                epoch + AFTER_A_NODE,
            )
        }
        None => (run_bare(), 0),
    };
    local.state.set(state);
    returned
}
