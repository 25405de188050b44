//! Tables, merged rows, recordings and the exporter, on runs that are drawn at random.

use fastrand::Rng;
use perfmon_cli::prometheus::{Totals, page};
use perfmon_cli::recording::{Destination, Origin, Reader, Writer};
use perfmon_plugin::internal::report::Report;
use perfmon_plugin::internal::snapshot::{Intervals, Snapshot};
use tempfile::TempDir;

use super::simulation::{Law, Run, Truth, Worker, header};

/// A row's clocks a packet.
#[derive(Clone, Copy, Debug)]
struct Shown {
    value: Option<f64>,
    bound: Option<f64>,
    is_flagged: bool,
}

fn table(snapshot: &Snapshot, options: &str) -> Vec<Shown> {
    let report = Report::of(snapshot, &format!("verbose {options}").parse().unwrap()).unwrap();
    let column = report.column("clocks_per_packet").unwrap();
    let rows = report.rows.iter().map(|row| Shown {
        value: row.value(column),
        bound: row.detail.as_ref().unwrap().error_bounds[column],
        is_flagged: row.remarks.iter().any(|remark| remark.0 == column),
    });
    rows.collect()
}

/// How the figures that were offered without a flag have fared.
#[derive(Debug, Default)]
struct Score {
    flagged: u32,
    covered: u32,
    missed: u32,
}

impl Score {
    fn add(&mut self, shown: Shown, Truth(clocks, packets): Truth) {
        if shown.is_flagged {
            return self.flagged += 1;
        }
        let error = (shown.value.unwrap() - clocks / packets).abs();
        match error <= shown.bound.expect("a figure without a flag has a bound") + 1e-6 {
            true => self.covered += 1,
            false => self.missed += 1,
        }
    }

    /// Flagging everything would pass, so `least` figures must have gone without.
    #[track_caller]
    fn check(&self, view: &str, least: u32) {
        println!("{view}: {self:?}");
        let offered = self.covered + self.missed;
        assert!(
            offered >= least && 100 * self.covered >= 92 * offered,
            "{view}: {self:?}"
        );
    }
}

fn recorded(snapshots: &[Snapshot]) -> Snapshot {
    let folder = TempDir::new().unwrap();
    let (file, mut intervals) = (folder.path().join("a.rec"), Intervals::default());
    let mut intervals = snapshots
        .iter()
        .map(|now| intervals.up_to(now.clone()).unwrap());
    let (destination, first) = (Destination::new(&file, false).unwrap(), intervals.next());
    let mut writer = Writer::create(&destination, Origin::default(), first.unwrap()).unwrap();
    intervals.for_each(|interval| writer.append(interval).unwrap());
    Reader::open(&file).unwrap().read(|_| {}).unwrap().total
}

/// A series' value after the last snapshot, by the start of its line.
fn exported(snapshots: &[Snapshot]) -> impl Fn(&str) -> Option<f64> {
    let mut totals = Totals::default();
    snapshots
        .iter()
        .for_each(|now| totals.update(now.clone()).unwrap());
    let page = page::render(true, None, &totals);
    move |series| {
        let value = page.lines().find_map(|line| line.strip_prefix(series))?;
        value.trim().parse().ok()
    }
}

fn cycles(series: &str, worker: usize) -> String {
    format!("perfmon_node_{series}_total{{worker=\"w{worker}\",node=\"a\",event=\"cycles\"}}")
}

fn draw(random: &mut Rng) -> Run {
    let laws = [
        Law::Constant,
        Law::Even,
        Law::Exponential,
        Law::Lognormal(1.0),
        Law::Pareto(2.5),
    ];
    let (has_drops, calls) = (random.u8(..3) == 0, [20, 300, 1500][random.usize(..3)]);
    let workers = (0..random.usize(1..=6)).map(|_| Worker {
        calls: random.u64(calls / 4..=calls),
        cost: 10.0 + 900.0 * random.f64(),
        law: random.choice(laws).unwrap(),
        largest_batch: random.choice([1, 8, 256]).unwrap(),
        first_call: random.choice([1.0, 20.0]).unwrap(),
        drop_chance: random.choice([0.0, 1e-4, 0.02, 1e9]).unwrap() * f64::from(has_drops),
    });
    Run {
        workers: workers.collect(),
        steps: random.u64(1..=8),
        every: random.choice([1, 2, 5, 20, 1000]).unwrap(),
        rotates: random.u8(..3) == 0,
    }
}

#[test]
fn every_view_holds_to_the_truth_or_to_a_flag() {
    let (header, random) = (header(), &mut Rng::with_seed(1));
    let [mut apart, mut merged, mut exporter] = <[Score; 3]>::default();
    for _ in 0..500 {
        let run = draw(random);
        let (snapshots, truths) = run.play(&header, random);
        let (last, recording) = (snapshots.last().unwrap(), recorded(&snapshots));
        let sum = |a: Truth, b: &Truth| Truth(a.0 + b.0, a.1 + b.1);
        merged.add(
            table(last, "merged")[0],
            truths.iter().fold(Truth::default(), sum),
        );
        let series = exported(&snapshots);
        for (worker, shown) in table(last, "").into_iter().enumerate() {
            apart.add(shown, truths[worker]);
            // It has no flags, so it is held to the table's bound where the table has none.
            let [clocks, packets] =
                ["events", "event_packets"].map(|it| series(&cycles(it, worker)));
            let value = clocks
                .zip(packets)
                .map(|(clocks, packets)| clocks / packets);
            exporter.add(Shown { value, ..shown }, truths[worker]);
            assert!(packets <= Some(truths[worker].1 + 1e-6), "{run:?}");
        }
        for options in ["", "merged"] {
            for (live, kept) in table(last, options).iter().zip(table(&recording, options)) {
                let is_near = |a: Option<f64>, b: Option<f64>| match a.zip(b) {
                    Some((a, b)) => (a - b).abs() <= 1e-6 * a.abs(),
                    None => a == b,
                };
                assert!(is_near(live.value, kept.value) && is_near(live.bound, kept.bound));
                assert_eq!(live.is_flagged, kept.is_flagged, "{run:?}");
            }
        }
    }
    apart.check("workers apart", 700);
    merged.check("merged", 180);
    exporter.check("exporter", 700);
}

fn one_worker(law: Law, calls: u64, every: u32, steps: u64) -> Run {
    let worker = Worker {
        calls,
        cost: 100.0,
        law,
        largest_batch: 1,
        first_call: 1.0,
        drop_chance: 0.0,
    };
    Run {
        workers: vec![worker],
        steps,
        every,
        rotates: false,
    }
}

#[test]
fn the_bound_covers_costs_with_a_long_tail() {
    let (header, random) = (header(), &mut Rng::with_seed(2));
    for (law, samples) in [
        (Law::Pareto(1.5), 1000),
        (Law::Lognormal(2.0), 100),
        (Law::SlowPath, 300),
    ] {
        let mut score = Score::default();
        for _ in 0..400 {
            let (snapshots, truths) = one_worker(law, 30 * samples, 30, 1).play(&header, random);
            score.add(table(&snapshots[0], "")[0], truths[0]);
        }
        score.check(&format!("{law:?}"), 400);
    }
}

#[test]
fn the_exporter_keeps_the_calls_of_intervals_that_had_no_sample() {
    let (header, random) = (header(), &mut Rng::with_seed(3));
    // Five intervals of six have no sample, and the first call is far from typical.
    for steps in [60, 600] {
        let mut run = one_worker(Law::Constant, 170, 1000, steps);
        run.workers[0].first_call = 20.0;
        let (snapshots, truths) = run.play(&header, random);
        let clocks = exported(&snapshots)(&cycles("events", 0)).unwrap();
        // The calls since the last closed stretch may still be waiting for a sample.
        assert!(
            (0.95..1.01).contains(&(clocks / truths[0].0)),
            "{clocks}: {truths:?}"
        );
    }
}
