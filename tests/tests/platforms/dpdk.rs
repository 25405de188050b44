//! The DPDK adapter, in Debian's DPDK.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use perfmon_tests::demo::{node_row, wait_for};
use perfmon_tests::dpdk::{self, BURST, ROUTED_OF_FOUR, Router};
use perfmon_tests::product::{self, run};
use serde_json::Value;
use tempfile::TempDir;

/// A field of each row that has packets, by `worker/node`.
fn column(rows: &Value, field: &str) -> BTreeMap<String, u64> {
    let rows = rows.as_array().unwrap().iter();
    let entry = |row: &Value| {
        let [worker, node] = ["instance", "node"].map(|key| row[key].as_str().unwrap());
        (format!("{worker}/{node}"), row[field].as_u64().unwrap())
    };
    rows.filter(|row| row["packets"] != 0).map(entry).collect()
}

#[test]
fn every_node_of_every_worker_has_dpdks_own_counts() {
    const WALKS: u64 = 500;
    for (workers, sampling) in [(1, ""), (3, "every 7")] {
        let mut router = Router::start(workers);
        router.command("attach");
        router.command(&format!("perfmon start bundle runtime {sampling}"));
        router.walk(WALKS);
        router.command("perfmon stop");
        let ours = &router.json("show perfmon statistics json")["rows"];
        let theirs = &router.json("counts");
        assert_eq!(column(ours, "packets"), column(theirs, "packets"));
        assert_eq!(column(ours, "calls"), column(theirs, "calls"));

        let packets = column(ours, "packets");
        assert_eq!(packets.len(), 6 * workers, "{packets:?}");
        assert_eq!(packets["worker_0/ip4_lookup"], WALKS * BURST);
        assert_eq!(
            packets["worker_0/ip4_rewrite"],
            WALKS * BURST / 4 * ROUTED_OF_FOUR
        );
    }
}

#[test]
fn after_a_detach_the_graph_forwards_as_before() {
    let mut router = Router::start(2);
    router.command("perfmon start bundle runtime");
    let (sent, _) = router.walk(100);
    assert_eq!(sent, 2 * 100 * BURST / 4 * ROUTED_OF_FOUR);
    let functions = column(&router.json("counts"), "process");

    router.command("attach");
    assert_eq!(router.walk(100).0, sent);
    assert_ne!(column(&router.json("counts"), "process"), functions);

    router.command("detach");
    assert_eq!(router.walk(100).0, sent);
    assert_eq!(column(&router.json("counts"), "process"), functions);
    let rows = &router.json("show perfmon statistics json")["rows"];
    assert_eq!(column(rows, "packets")["worker_1/pkt_cls"], 100 * BURST);
}

/// Runs a scenario of `dpdk_graphs.c`, which must give these batches of 10 packets to each node.
fn scenario(name: &str, batches: &[(&str, u64)]) -> Value {
    scenario_of_worker("graph", name, batches)
}

fn scenario_of_worker(worker: &str, name: &str, batches: &[(&str, u64)]) -> Value {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    let program = BUILT.get_or_init(|| {
        let program = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("dpdk_graphs");
        let other = program.with_file_name("dpdk_other.o");
        run(Command::new("c++")
            .current_dir(product::root())
            .args(product::C_FLAGS)
            .args(dpdk::flags("--cflags"))
            .args("-fno-exceptions -Iffi/include -c -x c++ tests/hosts/dpdk_other.c -o".split(' '))
            .arg(&other));
        dpdk::build("tests/hosts/dpdk_graphs.c", &[other], &program);
        program
    });
    let folder = TempDir::new().unwrap();
    let output = run(dpdk::host(program, 1, folder.path()).arg(name));
    let statistics: Value = serde_json::from_str(&output).unwrap();
    for (field, each) in [("calls", 1), ("packets", 10)] {
        let expected =
            (batches.iter()).map(|(node, count)| (format!("{worker}/{node}"), count * each));
        assert_eq!(column(&statistics["rows"], field), expected.collect());
    }
    statistics
}

#[test]
fn a_node_may_replace_its_own_function_and_empty_polls_are_kept_apart() {
    let statistics = scenario("own-function", &[("source", 7), ("flip", 7)]);
    assert_eq!(
        node_row(&statistics, "graph", "source").unwrap()["empty_polls"],
        7
    );
}

#[test]
fn a_node_that_returns_nothing_has_handled_what_it_was_given() {
    let statistics = scenario("returns-nothing", &[("source", 500), ("flip", 500)]);
    let flip = node_row(&statistics, "graph", "flip").unwrap();
    assert_eq!(flip["empty_polls"], 0);
}

#[test]
fn a_named_worker_keeps_its_row_and_counters_through_reloads() {
    let statistics = scenario_of_worker("worker", "reloaded", &[("source", 12), ("flip", 12)]);
    assert_eq!(statistics["instances"].as_array().unwrap().len(), 1);
}

#[test]
fn a_named_worker_of_a_freed_instance_is_not_used_for_the_next() {
    scenario_of_worker("worker", "new-instance", &[("source", 2), ("flip", 2)]);
}

#[test]
fn the_graphs_of_one_thread_share_a_worker() {
    scenario(
        "several-graphs",
        &[("source", 3), ("second", 4), ("flip", 7)],
    );
}

#[test]
fn a_graph_made_anew_adds_to_the_old_totals_even_with_no_detach() {
    scenario("made-anew", &[("source", 3), ("second", 3), ("flip", 6)]);
}

#[test]
fn a_second_attach_or_a_needless_detach_is_harmless() {
    scenario("out-of-turn", &[("source", 4), ("flip", 4)]);
}

#[test]
fn c_and_cpp_files_of_one_program_share_the_graphs() {
    scenario("several-files", &[("source", 5), ("flip", 5)]);
}

#[test]
fn a_graph_walked_on_another_thread_forwards_unmeasured() {
    scenario("other-threads", &[("source", 6), ("flip", 6)]);
}

#[test]
fn nodes_run_bare_while_stopped_and_are_measured_from_the_first_walk_after_a_start() {
    scenario("stopped", &[("source", 4), ("second", 2), ("flip", 6)]);
}

#[test]
fn the_program_measures_the_example() {
    struct Killed(std::process::Child);
    impl Drop for Killed {
        fn drop(&mut self) {
            let _ = self.0.kill();
            let _ = self.0.wait();
        }
    }
    let folder = TempDir::new().unwrap();
    let [program, socket] = ["forwarder", "socket"].map(|name| folder.path().join(name));
    dpdk::build("ffi/examples/dpdk.c", &[], &program);
    let mut host = dpdk::host_with_port(&program, 2, folder.path());
    let Killed(example) = &mut Killed(host.arg("--").arg(&socket).spawn().unwrap());
    let perfmon = |words: &str| {
        let mut perfmon = product::perfmon();
        let output = perfmon.arg("--socket").arg(&socket).arg(words).output();
        output.ok().filter(|output| output.status.success())
    };

    wait_for("the socket", || perfmon("start bundle runtime"));
    wait_for("both workers' packets", || {
        let statistics = serde_json::from_slice(&perfmon("show statistics json")?.stdout).unwrap();
        node_row(&statistics, "worker_0", "ethdev_tx-0")?;
        node_row(&statistics, "worker_1", "ethdev_tx-0").map(drop)
    });
    // SAFETY: `kill` takes no pointer, and the id is still our child's, which is not reaped.
    assert_eq!(unsafe { libc::kill(example.id() as i32, libc::SIGINT) }, 0);
    assert!(wait_for("its end", || example.try_wait().unwrap()).success());
    assert!(!socket.exists());
}
