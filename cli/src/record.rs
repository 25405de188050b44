//! `perfmon record`: saves a host's raw counts, an interval at a time.

use std::panic::resume_unwind;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use std::{fs, thread};

use anyhow::{Context, Result};
use perfmon_cli::recording::{Destination, Origin, RecordedStalls, Writer};
use perfmon_plugin::Code;
use perfmon_plugin::internal::snapshot::Intervals;
use perfmon_plugin::internal::text::printable;
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::client::Host;
use crate::live::{self, OwnRun};
use crate::output;
use crate::profile::sampler::{Options, Sampler};
use crate::stalls::watch::{self, Since};

const INTERVAL: Duration = Duration::from_millis(100);
/// The share of an interval that reading and writing it may take.
const MOST_WORK_SHARE: f64 = 0.8;
/// A large recording has the histograms in one interval of this many: they are half of its cost.
const HISTOGRAM_PERIOD: u64 = 10;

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
    #[arg(long, value_name = "S", default_value = "10", value_parser = live::seconds)]
    seconds: Duration,
    /// The file to write
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
    /// Also keep each node's functions, callers and lines, as `perfmon profile` samples them
    #[arg(long, value_name = "EVENT", num_args = 0..=1, require_equals = true, default_missing_value = "")]
    profile: Option<String>,
    /// Also watch for stalls over this time, 100 by default. Those of a watch that is on are kept anyway
    #[arg(long, value_name = "MICROSECONDS", num_args = 0..=1, require_equals = true, value_parser = watch::threshold)]
    stalls: Option<Option<u32>>,
    /// Overwrite FILE if it exists
    #[arg(long)]
    force: bool,
}

pub fn run(args: &Args, host: &Host) -> Result<()> {
    let destination = Destination::new(&args.output, args.force)?;
    let signs = &Signs::default();
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&signs.is_stopped))?;
    }
    let mut run = OwnRun::new(host, "perfmon record")?;
    if let Some(over) = args.stalls {
        watch::start(&mut run, over)?.inspect(|remark| output::note(remark));
    }
    start(&mut run, args.bundle.as_deref())?;
    let began = UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
    let since = Since::now(&mut run)?;
    let sample = |event| {
        Sampler::start(
            host,
            "perfmon record",
            Options {
                event: Some(event),
                ..Options::default()
            },
        )
    };
    let mut sampler = args.profile.as_deref().map(sample).transpose()?;
    let mut asker = Asker {
        run,
        signs,
        began: Instant::now(),
        length: args.seconds,
        interval: INTERVAL,
    };
    let mut recorder = Recorder {
        destination,
        signs,
        intervals: Intervals::default(),
        writer: None,
        bundle: String::new(),
        seconds: 0.0,
        has_packets: false,
    };
    // The host makes its next answer while the last is being written.
    let (sender, receiver) = mpsc::sync_channel(0);
    let (outcome, profile) = thread::scope(|scope| {
        // Naming a profile's functions takes a while, and the stalls of that time are not the recording's.
        let asking = scope.spawn(|| {
            asker.ask(sender)?;
            since.stalls(&mut asker.run)
        });
        let writing = scope.spawn(|| {
            let written = recorder.write(receiver);
            signs.is_stopped.store(true, Relaxed);
            written
        });
        let profile = sampler.as_mut().map(|sampler| {
            (sampler.sample_for(args.seconds, &signs.is_stopped))
                .map(|()| sampler.profile_to_store())
        });
        let written = writing.join().unwrap_or_else(|panic| resume_unwind(panic));
        let asked = asking.join().unwrap_or_else(|panic| resume_unwind(panic));
        (written.and(asked), profile.transpose())
    });
    let (path, bundle) = (&args.output, &recorder.bundle);
    let Some(writer) = &mut recorder.writer else {
        return outcome.map(drop);
    };
    outcome
        .and_then(|stalls| {
            let stalls = stalls.map(|mut watch| {
                watch.is_on = false;
                RecordedStalls { began, watch }
            });
            writer.finish(profile?, stalls)
        })
        .with_context(|| {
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

/// A host's snapshot.
struct Answer {
    json: String,
    /// Whether each node has one replicate.
    is_summed: bool,
}

/// What the two threads tell each other.
#[derive(Default)]
struct Signs {
    /// By the user, or since the run has ended.
    is_stopped: Arc<AtomicBool>,
    is_large: AtomicBool,
}

/// Asks the host for its totals at the end of each interval.
struct Asker<'a> {
    run: OwnRun,
    signs: &'a Signs,
    began: Instant,
    length: Duration,
    /// Longer than the usual one while reading and writing an interval takes most of that.
    interval: Duration,
}

impl Asker<'_> {
    /// Ends at the end of the recording, or when nobody takes the answers any more.
    fn ask(&mut self, answers: SyncSender<Answer>) -> Result<()> {
        let mut asked = Duration::ZERO;
        for number in 1.. {
            // After a delay it does not hurry to catch up.
            let steps = (asked + self.interval).div_duration_f64(INTERVAL).round();
            let due = (INTERVAL * steps as u32).min(self.length);
            while !self.signs.is_stopped.load(Relaxed) && self.began.elapsed() < due {
                thread::sleep(due.saturating_sub(self.began.elapsed()).min(INTERVAL));
            }
            asked = self.began.elapsed();
            let is_last = asked >= self.length || self.signs.is_stopped.load(Relaxed);
            let is_large = self.signs.is_large.load(Relaxed);
            let options = match (is_large, is_last || number % HISTOGRAM_PERIOD == 0) {
                (false, _) => "packed",
                (true, true) => "packed summed",
                (true, false) => "packed summed untimed",
            };
            let answer = Answer {
                json: self
                    .run
                    .command(&format!("show perfmon snapshot {options}"))?,
                is_summed: is_large,
            };
            if answers.send(answer).is_err() || is_last {
                break;
            }
            // One slow look may have been preempted, so it moves the interval only part of the way.
            let wanted = (self.began.elapsed() - asked).div_f64(MOST_WORK_SHARE);
            self.interval = ((3 * self.interval + wanted) / 4).max(INTERVAL);
        }
        Ok(())
    }
}

/// Turns the answers into intervals, and writes those.
struct Recorder<'a> {
    destination: Destination,
    signs: &'a Signs,
    intervals: Intervals,
    /// From the first interval on.
    writer: Option<Writer>,
    bundle: String,
    seconds: f64,
    has_packets: bool,
}

impl Recorder<'_> {
    fn write(&mut self, answers: Receiver<Answer>) -> Result<()> {
        let origin = origin();
        for Answer { json, is_summed } in answers {
            if is_summed {
                self.intervals.expect_summed();
            }
            let is_large = self.signs.is_large.load(Relaxed);
            let interval = self.intervals.up_to_with(live::parse(&json)?, |instance| {
                self.has_packets |= instance.nodes.iter().any(|node| node.calls > 0);
                if is_large {
                    instance.pack();
                }
            })?;
            (self.signs.is_stopped).fetch_or(!interval.header.is_running, Relaxed);
            self.seconds += interval.header.seconds;
            self.bundle = printable(&interval.header.bundle).into();
            let writer = match &mut self.writer {
                Some(writer) => writer.append(interval).map(|()| writer)?,
                none => none.insert(Writer::create(&self.destination, origin.clone(), interval)?),
            };
            self.signs.is_large.store(writer.is_large(), Relaxed);
        }
        Ok(())
    }
}
