//! The throughput that DPDK and VPP lose to perfmon. VPP is measured only if `VPP_PREFIX` is set.
//!
//! `tests/bench hosts` runs it all, in a quarter of an hour on a quiet machine. For a part:
//! `cargo run -p perfmon-tests --bin bench-hosts -- [HOST[,HOST...] [MODE[,MODE...] [SECONDS]]]`
//!
//! Each short window of a mode stands between two of the baseline, and is compared with their
//! mean, so that the machine's drift cancels. The rates are by each host's own counts and clock.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use perfmon_plugin::internal::Client;
use perfmon_tests::demo::wait_for;
use perfmon_tests::dpdk::Router;
use perfmon_tests::preloaded::Testpmd;
use perfmon_tests::product::{self, run};
use perfmon_tests::terminal::Terminal;
use perfmon_tests::vpp::{self, Vpp};
use serde_json::Value;

const SECONDS_A_MODE: f64 = 12.0;
/// The losses differ between two processes of one host, whose code lies at other addresses.
const PROCESSES: u32 = 4;
const WINDOW: Duration = Duration::from_millis(50);
/// For the sampler to find its rate, the hook to be calibrated, and the stubs to go after a stop.
const WARM_UP: Duration = Duration::from_millis(30);
const DPDK_WALKS: u64 = 1000;

#[derive(Clone, Copy)]
enum Mode {
    /// Nothing runs. Against itself it shows the noise.
    Nothing,
    /// The host's own run of `runtime`, with these options.
    Runtime(&'static str),
    /// The program's commands, with their defaults.
    Top,
    Record,
    Drops,
    Watch,
    Profile,
    /// `perf record`, on the same thread with the same event and rate.
    Perf,
    Diagnose,
}

const MODES: [(&str, Mode); 12] = [
    ("nothing", Mode::Nothing),
    ("runtime", Mode::Runtime("")),
    ("top", Mode::Top),
    ("record", Mode::Record),
    ("drops", Mode::Drops),
    ("watch", Mode::Watch),
    ("profile", Mode::Profile),
    ("perf", Mode::Perf),
    ("diagnose", Mode::Diagnose),
    ("counts-alone", Mode::Runtime("every 1000000")),
    ("every-1", Mode::Runtime("every 1")),
    ("every-1-sizes", Mode::Runtime("every 1 sizes")),
];

/// A saturated dataplane.
trait Host {
    fn socket(&self) -> PathBuf;
    /// Its process, in which the thread that forwards is the busiest.
    fn pid(&self) -> u32;
    /// The packets a second while `wait` runs.
    fn rate_during(&mut self, wait: &mut dyn FnMut()) -> f64;
}

impl Host for Vpp {
    fn socket(&self) -> PathBuf {
        self.folder().join("perfmon.sock")
    }

    fn pid(&self) -> u32 {
        Vpp::pid(self)
    }

    fn rate_during(&mut self, wait: &mut dyn FnMut()) -> f64 {
        self.tell("clear runtime");
        wait();
        // The last thread is the one that forwards.
        let runtime = self.ask("show runtime");
        let (_, rates) = runtime.rsplit_once("vector rates in ").unwrap();
        rates.split_once(',').unwrap().0.parse().unwrap()
    }
}

impl Host for Testpmd {
    fn socket(&self) -> PathBuf {
        self.0.path("socket")
    }

    fn pid(&self) -> u32 {
        self.0.pid()
    }

    fn rate_during(&mut self, wait: &mut dyn FnMut()) -> f64 {
        self.rate();
        wait();
        self.rate()
    }
}

/// What one window of a mode gave.
#[derive(Clone, Copy)]
struct Window {
    packets_a_second: f64,
    /// The overhead that perfmon itself reported, in percent.
    claimed: Option<f64>,
}

struct Bench<'a> {
    host: &'a mut dyn Host,
    client: Client,
    folder: tempfile::TempDir,
    /// That of the latest profile, for perf to take too.
    profile_rate: Option<u64>,
}

fn highest_overhead(json: &str) -> Option<f64> {
    let statistics: Value = serde_json::from_str(json).unwrap();
    let workers = statistics["instances"].as_array().unwrap().iter();
    (workers.filter_map(|worker| worker["overhead_percent"].as_f64())).reduce(f64::max)
}

fn interrupt(mut child: Child) {
    // SAFETY: `kill` takes no pointer, and the id is still our child's, which is not reaped.
    assert_eq!(unsafe { libc::kill(child.id() as i32, libc::SIGINT) }, 0);
    child.wait().unwrap();
}

/// The thread of a process that has had the most CPU time.
fn busiest_thread(pid: u32) -> String {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let busiest = threads.max_by_key(|thread| {
        let times = fs::read_to_string(thread.path().join("schedstat")).unwrap_or_default();
        times
            .split(' ')
            .next()
            .and_then(|time| time.parse::<u64>().ok())
    });
    busiest.unwrap().file_name().into_string().unwrap()
}

impl Bench<'_> {
    fn ask(&mut self, line: &str) -> String {
        self.client.command(line).unwrap()
    }

    fn perfmon(&self, words: &str) -> Command {
        let mut program = product::perfmon();
        program.current_dir(self.folder.path());
        program.arg("--socket").arg(self.host.socket());
        program.args(words.split(' ')).stderr(Stdio::null());
        program
    }

    fn rate(&mut self, time: Duration) -> f64 {
        sleep(WARM_UP);
        self.host.rate_during(&mut || sleep(time))
    }

    /// Waits until what runs is described with this text, and returns the description.
    fn wait_until_on(&mut self, text: &str) -> String {
        wait_for(text, || {
            Some(self.ask("show perfmon active-bundle")).filter(|runs| runs.contains(text))
        })
    }

    /// Measures while the program runs. The window holds as many of its requests as any would.
    fn beside(&mut self, words: &str, text: &str, time: Duration) -> (f64, String) {
        let program = self.perfmon(words).stdout(Stdio::null()).spawn().unwrap();
        let runs = self.wait_until_on(text);
        let rate = self.rate(time);
        interrupt(program);
        (rate, runs)
    }

    fn perf(&mut self) -> f64 {
        if self.profile_rate.is_none() {
            self.window(Mode::Profile);
        }
        let (file, rate) = (
            self.folder.path().join("perf.data"),
            self.profile_rate.unwrap(),
        );
        let _ = fs::remove_file(&file);
        let mut perf = Command::new("perf");
        perf.args(
            "record --quiet --no-buildid --no-buildid-cache --no-bpf-event --all-user".split(' '),
        )
        .args([
            "--freq",
            &rate.to_string(),
            "--tid",
            &busiest_thread(self.host.pid()),
        ])
        .arg("--output")
        .arg(&file);
        let perf = perf.spawn().unwrap();
        wait_for("perf's start", || {
            fs::metadata(&file).ok().filter(|file| file.len() > 0)
        });
        let rate = self.rate(WINDOW);
        interrupt(perf);
        rate
    }

    fn window(&mut self, mode: Mode) -> Window {
        let mut claimed = None;
        let packets_a_second = match mode {
            Mode::Nothing => self.rate(WINDOW),
            Mode::Runtime(options) => {
                self.ask(&format!("perfmon start bundle runtime {options}"));
                let rate = self.rate(WINDOW);
                claimed = highest_overhead(&self.ask("show perfmon statistics json"));
                self.ask("perfmon reset");
                rate
            }
            Mode::Top => {
                let top = Terminal::run(&mut self.perfmon("top"), 40, 120);
                self.wait_until_on("perfmon top");
                let rate = self.rate(WINDOW);
                drop(top);
                rate
            }
            Mode::Record => {
                let (rate, _) = self.beside("record --force -o file", "perfmon record", 2 * WINDOW);
                claimed = highest_overhead(&run(&mut self.perfmon("report file --json")));
                rate
            }
            Mode::Drops => self.beside("drops", "name: drops", WINDOW).0,
            Mode::Watch => self.beside("stalls", "watch: on", WINDOW).0,
            Mode::Profile => {
                let (rate, runs) = self.beside("profile", "name: profile", WINDOW);
                let (before, _) = runs.split_once(" a second").unwrap();
                self.profile_rate = before.rsplit(' ').next().unwrap().parse().ok();
                rate
            }
            Mode::Perf => self.perf(),
            Mode::Diagnose => {
                let mut diagnose = self.perfmon("diagnose --seconds 1");
                self.host.rate_during(&mut || _ = run(&mut diagnose))
            }
        };
        wait_for("the mode's end", || {
            (self.ask("show perfmon active-bundle") == "no bundle selected\n").then_some(())
        });
        Window {
            packets_a_second,
            claimed,
        }
    }
}

fn quartiles(mut values: Vec<f64>) -> Option<[f64; 3]> {
    values.sort_by(f64::total_cmp);
    let last = values.len().checked_sub(1)?;
    Some([1, 2, 3].map(|quarter| values[last * quarter / 4]))
}

/// What a host has given, in all its processes.
#[derive(Default)]
struct Results {
    baselines: Vec<f64>,
    /// By mode: the percentages that were lost, and those that were claimed.
    modes: BTreeMap<usize, [Vec<f64>; 2]>,
}

impl Results {
    /// The modes take turns, and each gets about the same time.
    fn add(
        &mut self,
        modes: &[(&str, Mode)],
        seconds: f64,
        mut window: impl FnMut(Mode) -> Window,
    ) {
        let (mut before, mut spent) = (
            window(Mode::Nothing).packets_a_second,
            vec![0.0f64; modes.len()],
        );
        loop {
            let next = (0..modes.len()).min_by(|&a, &b| spent[a].total_cmp(&spent[b]));
            let Some(next) = next.filter(|&next| spent[next] < seconds) else {
                return;
            };
            let started = Instant::now();
            let (measured, after) = (
                window(modes[next].1),
                window(Mode::Nothing).packets_a_second,
            );
            let [losses, claims] = self.modes.entry(next).or_default();
            losses.push(100.0 * (1.0 - 2.0 * measured.packets_a_second / (before + after)));
            claims.extend(measured.claimed);
            self.baselines.push(after);
            before = after;
            spent[next] += started.elapsed().as_secs_f64();
        }
    }

    fn print(self, title: &str, modes: &[(&str, Mode)]) {
        let Some([_, baseline, _]) = quartiles(self.baselines) else {
            return;
        };
        println!("{title}: {:.1} Mpps with nothing running", baseline / 1e6);
        for (mode, [losses, claims]) in self.modes {
            let (name, windows, [low, median, high]) =
                (modes[mode].0, losses.len(), quartiles(losses).unwrap());
            let claim = quartiles(claims).map(|[_, claim, _]| format!("; it claims {claim:.1}"));
            println!(
                "  {name:<14}{median:5.1}% lost (quartiles {low:.1} to {high:.1} of {windows} windows){}",
                claim.unwrap_or_default()
            );
        }
    }
}

fn measure<H: Host + Send>(
    title: &str,
    modes: &[(&str, Mode)],
    seconds: f64,
    start: impl Fn() -> H,
) {
    let mut results = Results::default();
    for _ in 0..PROCESSES {
        let mut host = start();
        // The programs that this thread starts keep off the CPU that forwards, as an operator's would.
        let aside = || {
            core_affinity::set_for_current(core_affinity::CoreId {
                id: product::cpus()[0],
            });
            let mut bench = Bench {
                client: Client::connect(&host.socket()).unwrap(),
                host: &mut host,
                folder: tempfile::tempdir().unwrap(),
                profile_rate: None,
            };
            results.add(modes, seconds / PROCESSES as f64, |mode| bench.window(mode));
        };
        std::thread::scope(|scope| scope.spawn(aside).join().unwrap());
    }
    results.print(title, modes);
}

/// The header's adapter, which is taken off for the baseline. This host has no socket.
fn graph(modes: &[(&str, Mode)], seconds: f64) {
    let (mut router, mut results) = (Router::start(1), Results::default());
    let needs_no_socket = |mode| matches!(mode, Mode::Nothing | Mode::Runtime(_) | Mode::Watch);
    let modes = Vec::from_iter(
        modes
            .iter()
            .copied()
            .filter(|&(_, mode)| needs_no_socket(mode)),
    );
    results.add(&modes, seconds, |mode| {
        router.command("perfmon reset force");
        let (adapter, start) = match mode {
            Mode::Runtime(options) => ("attach", format!("perfmon start bundle runtime {options}")),
            Mode::Watch => ("attach", "perfmon watch stalls".into()),
            _ => ("detach", "perfmon reset".into()),
        };
        router.command(adapter);
        router.command(&start);
        let started = Instant::now();
        while started.elapsed() < WARM_UP {
            router.walk(DPDK_WALKS / 4);
        }
        let (packets, seconds) = router.walk(DPDK_WALKS);
        Window {
            packets_a_second: packets as f64 / seconds,
            claimed: None,
        }
    });
    results.print("DPDK's graph, 256 packets a call", &modes);
}

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let is_wanted = |place: usize, name: &str| {
        (arguments.get(place))
            .is_none_or(|list| list.split(',').any(|own| own == name || own == "all"))
    };
    let modes = Vec::from_iter(MODES.into_iter().filter(|(name, _)| is_wanted(1, name)));
    let seconds = arguments
        .get(2)
        .map_or(SECONDS_A_MODE, |text| text.parse().expect("seconds"));
    product::release();
    for batch in [4, 256]
        .into_iter()
        .filter(|batch| is_wanted(0, &format!("vpp-{batch}")))
    {
        if vpp::prefix().is_none() {
            println!("vpp-{batch} is not measured: set VPP_PREFIX to an installed VPP");
            continue;
        }
        measure(
            &format!("VPP, {batch} packets a call"),
            &modes,
            seconds,
            || {
                let vpp = Vpp::start(product::cpus().len() > 1);
                vpp.send(1, &format!("maxframe {batch}"));
                vpp
            },
        );
    }
    for burst in [32, 256]
        .into_iter()
        .filter(|burst| is_wanted(0, &format!("testpmd-{burst}")))
    {
        measure(
            &format!("testpmd, {burst} packets a burst"),
            &modes,
            seconds,
            || {
                let mut testpmd = Testpmd::start(&[], 1);
                testpmd.ask(&format!("set burst {burst}"));
                testpmd.ask("start");
                testpmd
            },
        );
    }
    if is_wanted(0, "graph") {
        graph(&modes, seconds);
    }
}
