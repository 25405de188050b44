//! A worker whose counters cannot open. It lowers the limit of its process, so it is alone here.

use perfmon_tests::local::{ok, perfmon, statistics};
use perfmon_tests::model::Row;

/// Returns the limit that there was.
fn limit_descriptors(limit: u64) -> u64 {
    let mut limits = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: `limits` is valid for both calls.
    unsafe {
        assert_eq!(libc::getrlimit(libc::RLIMIT_NOFILE, &mut limits), 0);
        let before = std::mem::replace(&mut limits.rlim_cur, limit);
        assert_eq!(libc::setrlimit(libc::RLIMIT_NOFILE, &limits), 0);
        before
    }
}

#[test]
fn calls_without_counters_do_not_dilute_a_threads_counts() {
    let perfmon = perfmon();
    let node = perfmon.register_node("lookup").unwrap();
    let mut pages = memmap2::MmapMut::map_anon(1000 * 4096).unwrap();
    let mut pages = pages.chunks_mut(4096);
    ok(&perfmon, "perfmon start events minor-faults type thread");
    let usual = limit_descriptors(0);
    for calls in [900, 100] {
        let mut worker = perfmon.attach_worker("w0").unwrap();
        limit_descriptors(usual);
        for page in pages.by_ref().take(calls) {
            worker.begin(node);
            // SAFETY: it is a byte of the mapping.
            unsafe { page.as_mut_ptr().write_volatile(1) };
            worker.end(1);
        }
    }
    let json = statistics(&perfmon, "");
    let (row, metric) = (Row(&json["rows"][0]), "minor_faults_per_packet");
    // Attaching and detaching take a few faults of their own.
    assert!((1.0..1.2).contains(&row.metric(metric)), "{json}");
    assert!((row.coverage(metric) - 0.1).abs() < 1e-9, "{json}");
    assert!(row.has_flag(metric, "extrapolated"), "{json}");
    assert!(json["instances"][0]["problem"].is_null(), "{json}");
}
