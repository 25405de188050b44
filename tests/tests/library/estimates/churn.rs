//! Workers that come and go, and hosts with very many nodes.

use std::path::Path;

use perfmon_cli::prometheus::{Totals, page};
use perfmon_cli::recording::{Destination, Origin, Reader, Writer};
use perfmon_plugin::Perfmon;
use perfmon_plugin::internal::snapshot::{Intervals, Snapshot};
use perfmon_tests::local::{dispatch, ok, perfmon};
use tempfile::TempDir;

fn snapshot(perfmon: &Perfmon, options: &str) -> Snapshot {
    let json = ok(perfmon, &format!("show perfmon snapshot {options}"));
    let mut snapshot: Snapshot = serde_json::from_str(&json).unwrap();
    snapshot
        .instances
        .iter_mut()
        .for_each(|it| it.unpack().unwrap());
    snapshot
}

/// Records a host and exports it, looking after each of `steps`.
fn follow(perfmon: &Perfmon, file: &Path, steps: usize, mut step: impl FnMut(usize)) -> Totals {
    let (mut intervals, mut totals) = (Intervals::default(), Totals::default());
    let destination = Destination::new(file, false).unwrap();
    let first = intervals.up_to(snapshot(perfmon, "packed")).unwrap();
    let mut writer = Writer::create(&destination, Origin::default(), first).unwrap();
    for number in 0..steps {
        step(number);
        let now = snapshot(perfmon, "packed");
        totals.update(now.clone()).unwrap();
        writer.append(intervals.up_to(now).unwrap()).unwrap();
    }
    writer.finish(None, None).unwrap();
    totals
}

fn read(file: &Path) -> Snapshot {
    Reader::open(file).unwrap().read(|_| {}).unwrap().total
}

#[test]
fn each_call_of_a_short_lived_worker_is_counted_once() {
    const STEPS: usize = 13;
    const EACH: usize = 200;
    // Some names come back, before and after their rows have been merged.
    for names in [STEPS * EACH, 2100] {
        let (perfmon, folder) = (perfmon(), TempDir::new().unwrap());
        let node = perfmon.register_node("lookup").unwrap();
        ok(&perfmon, "perfmon start bundle runtime every 1");
        let file = folder.path().join("churn.rec");
        let totals = follow(&perfmon, &file, STEPS, |step| {
            for number in step * EACH..(step + 1) * EACH {
                let mut worker = perfmon
                    .attach_worker(&format!("w{}", number % names))
                    .unwrap();
                dispatch(&mut worker, node, 3, 1);
            }
        });
        let nodes = read(&file).instances.into_iter().flat_map(|it| it.nodes);
        assert_eq!(nodes.map(|node| node.calls).sum::<u64>(), 2600);
        let page = page::render(true, None, &totals);
        let calls = page
            .lines()
            .filter(|it| it.starts_with("perfmon_node_calls_total"));
        let calls = calls.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap());
        assert_eq!(calls.sum::<u64>(), 2600);
    }
}

#[test]
fn a_recording_of_more_workers_than_a_reader_takes_has_them_share_a_row() {
    let (perfmon, folder) = (perfmon(), TempDir::new().unwrap());
    ok(&perfmon, "perfmon start bundle runtime every 1");
    let node = perfmon.register_node("lookup").unwrap();
    let mut worker = perfmon.attach_worker("w").unwrap();
    dispatch(&mut worker, node, 3, 1);
    let mut interval = snapshot(&perfmon, "");
    let file = folder.path().join("many.rec");
    let destination = Destination::new(&file, false).unwrap();
    let mut writer = Writer::create(&destination, Origin::default(), interval.clone()).unwrap();
    interval.instances = vec![interval.instances[0].clone(); 1000];
    for step in 0..9 {
        for (number, instance) in interval.instances.iter_mut().enumerate() {
            instance.name = format!("w{step}-{number}");
        }
        writer.append(interval.clone()).unwrap();
    }
    let nodes = read(&file).instances.into_iter().flat_map(|it| it.nodes);
    assert_eq!(nodes.map(|node| node.calls).sum::<u64>(), 9001);
}

#[test]
fn a_recording_becomes_packed_as_its_host_grows_and_loses_nothing() {
    let (perfmon, folder) = (perfmon(), TempDir::new().unwrap());
    let register = |number| perfmon.register_node(&format!("nœud {number}")).unwrap();
    let nodes: Vec<_> = (0..600).map(register).collect();
    let mut worker = perfmon.attach_worker("w0").unwrap();
    ok(&perfmon, "perfmon start bundle runtime every 2 sizes");
    let file = folder.path().join("large.rec");
    follow(&perfmon, &file, 3, |step| {
        let text = std::fs::read_to_string(&file).unwrap();
        assert!(text.starts_with("{\"perfmon_recording\":3,"));
        assert_eq!(text.contains("packed_nodes"), step == 2);
        for &node in &nodes[..[10, 600, 600][step]] {
            (0..40).for_each(|packets| dispatch(&mut worker, node, packets, 2));
        }
    });
    let mut sides = [snapshot(&perfmon, ""), read(&file)].map(|it| it.instances[0].nodes.clone());
    for node in sides.iter_mut().flatten() {
        node.tallies
            .sort_by_key(|tally| format!("{:?}", tally.part));
    }
    assert_eq!(sides[0], sides[1]);
}
