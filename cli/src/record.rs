//! `perfmon record`: saves a host's raw counts, an interval at a time.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, thread};

use anyhow::{Context, Result};
use perfmon_cli::recording::{Destination, Origin, Writer};
use perfmon_plugin::Code;
use perfmon_plugin::snapshot::Snapshot;
use perfmon_plugin::text::printable;
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::client::Host;
use crate::live::OwnRun;
use crate::output;

const INTERVAL: Duration = Duration::from_millis(100);
/// The share of an interval that reading and writing it may take.
const MOST_WORK_SHARE: f64 = 0.8;
const LONGEST_SECONDS: f64 = 86_400.0;

#[derive(clap::Args)]
#[command(
    after_help = "The host's own run goes on beside it, and lends its counters if both need them. \
    Ctrl-C ends the recording early and keeps it."
)]
pub struct Args {
    /// The bundle, with any options of `start` in the same argument [default: inst-and-clock
    /// where it runs, else runtime]
    #[arg(long, value_name = "NAME")]
    bundle: Option<String>,
    /// How long to record, from 0.1 to 86400
    #[arg(long, value_name = "S", default_value = "10", value_parser = seconds)]
    seconds: Duration,
    /// The file to write
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
    /// Overwrite FILE if it exists
    #[arg(long)]
    force: bool,
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    (text.trim().trim_end_matches('s').parse().ok())
        .filter(|seconds| (INTERVAL.as_secs_f64()..=LONGEST_SECONDS).contains(seconds))
        .map(Duration::from_secs_f64)
        .ok_or("give a number of seconds from 0.1 to 86400")
}

pub fn run(args: &Args, host: &Host) -> Result<()> {
    let destination = Destination::new(&args.output, args.force)?;
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&stop))?;
    }
    let mut run = OwnRun::new(host, "perfmon record")?;
    start(&mut run, args.bundle.as_deref())?;
    let origin = origin();
    let mut recorder = Recorder {
        run,
        stop,
        began: Instant::now(),
        length: args.seconds,
        interval: INTERVAL,
        last_look: None,
        is_done: false,
        seconds: 0.0,
        has_packets: false,
    };
    let first = recorder.next()?;
    let bundle = printable(&first.header.bundle).into_owned();
    let mut writer = Writer::create(&destination, origin, first)?;
    let path = &args.output;
    recorder.fill(&mut writer).with_context(|| {
        let intervals = writer.intervals();
        format!("the recording ended early, and {path:?} keeps its {intervals} whole intervals")
    })?;
    output::note(format_args!(
        "Recorded {:.2} s of {bundle} in {path:?}; `perfmon report` shows it.",
        recorder.seconds
    ));
    let mean = recorder.seconds / writer.intervals() as f64;
    if mean > 1.5 * INTERVAL.as_secs_f64() {
        output::note(format_args!(
            "Its intervals were lengthened to {mean:.2} s, since the host's totals took that long \
             to read and write. No count is lost."
        ));
    }
    if !recorder.has_packets {
        output::note("No node returned a packet in that time.");
    }
    Ok(())
}

fn start(run: &mut OwnRun, bundle: Option<&str>) -> Result<()> {
    let mut start = |bundle: &str| run.start(&format!("{bundle} sizes"));
    let remarks = match bundle {
        Some(bundle) => start(bundle)?,
        None => match start("inst-and-clock") {
            Err(why) if matches!(why.code(), Code::Unsupported | Code::Permission) => {
                output::note(format_args!("Recording `runtime` instead: {why}"));
                start("runtime")?
            }
            answer => answer?,
        },
    };
    if !remarks.is_empty() {
        output::note(remarks.trim_end());
    }
    Ok(())
}

/// The host is at the other end of a local socket, so this is its machine too.
fn origin() -> Origin {
    let kernel = |name: &str| {
        let text = fs::read_to_string(format!("/proc/sys/kernel/{name}"));
        text.unwrap_or_default().trim().to_owned()
    };
    Origin {
        time: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        hostname: kernel("hostname"),
        kernel: kernel("osrelease"),
        program: env!("CARGO_PKG_VERSION").into(),
    }
}

struct Recorder {
    run: OwnRun,
    stop: Arc<AtomicBool>,
    began: Instant,
    length: Duration,
    /// Longer than the usual one while reading and writing an interval takes most of that.
    interval: Duration,
    /// When it last asked the host.
    last_look: Option<Instant>,
    is_done: bool,
    seconds: f64,
    has_packets: bool,
}

impl Recorder {
    fn fill(&mut self, writer: &mut Writer) -> Result<()> {
        while !self.is_done {
            writer.append(self.next()?)?;
        }
        writer.finish()
    }

    /// Follows the time that an interval takes to read and write, so that the host gets some rest.
    fn pace(&mut self, work: Duration) {
        // One slow look may have been preempted, so it moves the interval only part of the way.
        let wanted = work.div_f64(MOST_WORK_SHARE);
        self.interval = ((self.interval + wanted.min(4 * self.interval)) / 2).max(INTERVAL);
    }

    /// Waits for the end of the current interval. After a delay it does not hurry to catch up.
    fn next(&mut self) -> Result<Snapshot> {
        if let Some(last_look) = self.last_look {
            self.pace(last_look.elapsed());
        }
        let start = self.last_look.map_or(Duration::ZERO, |it| it - self.began);
        let steps = (start + self.interval).div_duration_f64(INTERVAL).round();
        let due = (INTERVAL * steps as u32).min(self.length);
        while !self.stop.load(Relaxed) && self.began.elapsed() < due {
            thread::sleep(due.saturating_sub(self.began.elapsed()).min(INTERVAL));
        }
        self.last_look = Some(Instant::now());
        self.is_done = self.began.elapsed() >= self.length || self.stop.load(Relaxed);
        let interval = self.run.interval()?;
        self.is_done |= !interval.header.is_running;
        self.seconds += interval.header.seconds;
        let mut nodes = interval.instances.iter().flat_map(|worker| &worker.nodes);
        self.has_packets |= nodes.any(|node| node.calls > 0);
        Ok(interval)
    }
}
