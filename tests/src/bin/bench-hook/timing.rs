//! Ratios of time between windows that take turns, so that the machine's noise falls on both alike.

use std::hint::black_box;
use std::time::Instant;

use perfmon_cli::demo::forwarder::{Dataplane, Forwarder, Hook, Measured, Node, traffic};
use perfmon_plugin::internal::clock::ticks;
use perfmon_tests::local::{ok, perfmon};

use crate::steps::{empty_node, hooked};

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The median of the time of `window(true)` over that of `window(false)`.
fn ratio(mut window: impl FnMut(bool)) -> f64 {
    let ratios = (0..201).map(|pair| {
        let mut seconds = [0.0; 2];
        for side in [pair % 2, 1 - pair % 2] {
            let started = Instant::now();
            window(side == 1);
            seconds[side] = started.elapsed().as_secs_f64();
        }
        seconds[1] / seconds[0]
    });
    median(ratios.collect())
}

#[inline(never)]
fn floor(sums: &mut [u64; 68], run: fn() -> u32, rounds: u64) {
    for _ in 0..rounds {
        let start = ticks();
        let packets = run();
        let time = ticks() - start;
        sums[0] += time;
        sums[1] += 1;
        sums[2] += u64::from(packets);
        sums[3 + time.leading_zeros() as usize] += 1;
        black_box(&mut *sums);
    }
}

pub fn runtime_over_its_floor() {
    let perfmon = perfmon();
    let node = perfmon.register_node("node").unwrap();
    let mut worker = perfmon.attach_worker("w0").unwrap();
    ok(&perfmon, "perfmon start bundle runtime every 1");
    let (mut sums, run) = ([0; 68], black_box(empty_node));
    let ratio = ratio(|is_hooked| match is_hooked {
        true => hooked(&mut worker, node, run, 50_000),
        false => floor(&mut sums, run, 50_000),
    });
    println!("runtime over its floor\t{ratio:.3}");
}

struct NoHook;

impl Hook for NoHook {
    fn begin(&mut self, _: Node) {}
    fn end(&mut self, _: u32) {}
}

/// The throughput that the demo's forwarder loses, against the same with no hook compiled in.
pub fn demo(bundles: &[String]) {
    let (perfmon, dataplane) = (perfmon(), Dataplane::new(traffic::generated()).unwrap());
    let nodes = Node::register_all(&perfmon).unwrap();
    let worker = perfmon.attach_worker("w0").unwrap();
    let (mut hook, mut forwarder) = (Measured { worker, nodes }, Forwarder::new(&dataplane));
    let budgeted = bundles.iter().map(|bundle| format!("{bundle} budget 1"));
    for start in ["stopped".into(), "runtime every 1".into()]
        .into_iter()
        .chain(budgeted)
    {
        if start != "stopped" {
            ok(&perfmon, &format!("perfmon start bundle {start}"));
        }
        let [full, small] = [256, 4].map(|batch| {
            let polls = 0..65_536 / batch;
            let ratio = ratio(|is_hooked| match is_hooked {
                true => polls.clone().for_each(|_| forwarder.poll(&mut hook, batch)),
                false => polls
                    .clone()
                    .for_each(|_| forwarder.poll(&mut NoHook, batch)),
            });
            100.0 - 100.0 / ratio
        });
        println!("% lost, {start}\t{full:.2} at 256 packets\t{small:.2} at 4");
        ok(&perfmon, "perfmon reset");
    }
}
