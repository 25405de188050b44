//! Metrics that share a long formula cost their sum with it, and not their product.
//!
//! Work is measured in bytes allocated, since each parse or copy of a formula allocates its size.
//! The allocator is the whole process's, so this test has a program to itself.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use perfmon_tests::local::{dispatch, host, ok, row, statistics};
use serde_json::{Value, json};

struct Counting;

static ALLOCATED: AtomicUsize = AtomicUsize::new(0);

// SAFETY: each call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// For a load, a start and a show of so many metrics, on a formula of so many terms.
fn allocated(metrics: usize, terms: usize) -> usize {
    let shared = vec!["packets / calls"; terms].join(" + ");
    let users = (0..metrics).map(|n| {
        json!({"MetricName": format!("m{n}"), "MetricExpr": format!("shared + {n}"), "MetricGroup": "many"})
    });
    let shared = json!({"MetricName": "shared", "MetricExpr": shared});
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, Value::from_iter(users.chain([shared])).to_string()).unwrap();
    let (perfmon, mut worker, node) = host();

    let before = ALLOCATED.load(Relaxed);
    ok(
        &perfmon,
        &format!("perfmon load metrics {}", file.path().display()),
    );
    ok(&perfmon, "perfmon start bundle many");
    dispatch(&mut worker, node, 4, 10);
    let statistics = statistics(&perfmon, "");
    let last = &row(&statistics, "lookup")["metrics"][format!("m{}", metrics - 1)];
    assert_eq!(last.as_f64(), Some((4 * terms + metrics - 1) as f64));
    ALLOCATED.load(Relaxed) - before
}

#[test]
fn a_shared_formula_is_worked_on_once() {
    let (many, long) = (allocated(400, 1), allocated(1, 3000));
    let both = allocated(400, 3000);
    assert!(both < 2 * (many + long), "{both} against {many} and {long}");
    let more = allocated(5000, 3000);
    assert!(more < 13 * both, "{more} against {both}");
}
