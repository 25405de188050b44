//! The throughput that DPDK and VPP lose to perfmon. VPP is measured only if `VPP_PREFIX` is set.
//!
//! `cargo run --release -p perfmon-tests --bin bench-hosts -- [BUNDLE [dpdk|testpmd|vpp]]`
//!
//! Each short window of a mode stands between two of the baseline, and is compared with their
//! mean, so that the machine's drift cancels. It takes nine minutes, and needs a quiet machine.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use perfmon_plugin::socket::Client;
use perfmon_tests::dpdk::Router;
use perfmon_tests::preloaded::Testpmd;
use perfmon_tests::product;
use perfmon_tests::vpp::{self, Vpp};

const TIME_A_HOST: Duration = Duration::from_secs(100);
const DPDK_WALKS: u64 = 1000;
const WINDOW: Duration = Duration::from_millis(50);
/// For the sampler to find its rate, and the hook to be calibrated.
const WARM_UP: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
enum Mode {
    /// No adapter and no wrapper. Against itself it shows the noise.
    Baseline,
    Stopped,
    Running(&'static str),
    /// This command, on a connection of its own.
    Client(&'static str),
}

const MODES: [(&str, Mode); 6] = [
    ("baseline", Mode::Baseline),
    ("stopped", Mode::Stopped),
    ("every 1", Mode::Running("every 1")),
    ("budget 1", Mode::Running("budget 1")),
    ("profile", Mode::Client("perfmon sample")),
    ("watch", Mode::Client("perfmon watch stalls")),
];

/// What a client has started, until this is dropped.
struct Visit(Client);

impl Visit {
    fn start(mode: Mode, socket: &Path) -> Option<Self> {
        let Mode::Client(command) = mode else {
            return None;
        };
        let mut client = Client::connect(socket).unwrap();
        client.command("perfmon observe benchmark").unwrap();
        client.command(command).unwrap();
        Some(Self(client))
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.0.command("perfmon give-back").unwrap();
    }
}

fn quartiles(mut values: Vec<f64>) -> [f64; 3] {
    values.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| values[(values.len() - 1) * quarter / 4])
}

/// `window` gives the packets a second of one window in a mode.
fn compare(host: &str, modes: &[(&str, Mode)], mut window: impl FnMut(Mode) -> f64) {
    let mut baselines = vec![window(Mode::Baseline)];
    let mut losses = vec![Vec::new(); modes.len()];
    let start = Instant::now();
    while start.elapsed() < TIME_A_HOST {
        for ((_, mode), losses) in modes.iter().zip(&mut losses) {
            let before = baselines[baselines.len() - 1];
            let (rate, after) = (window(*mode), window(Mode::Baseline));
            losses.push(100.0 * (1.0 - 2.0 * rate / (before + after)));
            baselines.push(after);
        }
    }
    let (mpps, windows) = (quartiles(baselines)[1] / 1e6, losses[0].len());
    println!("{host}: {mpps:.2} Mpps sent at baseline, {windows} windows a mode");
    for ((name, _), losses) in modes.iter().zip(losses) {
        let [low, median, high] = quartiles(losses);
        println!("  {name:<9}{median:6.2}% lost (quartiles {low:.2} to {high:.2})");
    }
}

fn dpdk(bundle: &str) {
    let mut router = Router::start(1);
    compare("DPDK, 256 packets a call", &MODES[..4], |mode| {
        router.command("perfmon reset");
        router.command(if matches!(mode, Mode::Baseline) {
            "detach"
        } else {
            "attach"
        });
        if let Mode::Running(sampling) = mode {
            router.command(&format!(
                "perfmon start bundle {bundle} type node {sampling}"
            ));
        }
        let start = Instant::now();
        while start.elapsed() < WARM_UP {
            router.walk(DPDK_WALKS / 4);
        }
        let (packets, seconds) = router.walk(DPDK_WALKS);
        packets as f64 / seconds
    });
}

fn testpmd_window(testpmd: &mut Testpmd, bundle: &str, mode: Mode) -> f64 {
    let start = format!("start bundle {bundle} type node");
    match mode {
        Mode::Baseline | Mode::Client(_) => {}
        Mode::Stopped => _ = [&start, "stop"].map(|words| testpmd.0.command(words)),
        Mode::Running(sampling) => _ = testpmd.0.command(&format!("{start} {sampling}")),
    }
    let _visit = Visit::start(mode, &testpmd.0.path("socket"));
    // The stubs go some 20 ms after a stop.
    sleep(2 * WARM_UP);
    testpmd.rate();
    sleep(WINDOW);
    testpmd.rate()
}

/// Windows within one process differ least. Only new processes can show what loading us costs.
fn testpmd(bundle: &str) {
    let mut testpmd = Testpmd::start(&[], 1);
    testpmd.ask("start");
    compare("testpmd, 32 packets a burst", &MODES, |mode| {
        testpmd.0.command("reset");
        testpmd_window(&mut testpmd, bundle, mode)
    });
    drop(testpmd);
    compare("testpmd, a new one for each window", &MODES[..4], |mode| {
        let mut testpmd = match mode {
            Mode::Baseline => Testpmd::start_bare(),
            _ => Testpmd::start(&[], 1),
        };
        testpmd.ask("start");
        testpmd_window(&mut testpmd, bundle, mode)
    });
}

fn vpp(bundle: &str, batch: u32) {
    let vpp = Vpp::start(product::cpus().len() > 1);
    vpp.send(1, &format!("maxframe {batch}"));
    compare(&format!("VPP, {batch} packets a call"), &MODES, |mode| {
        vpp.tell("perfmon reset");
        if let Mode::Running(sampling) = mode {
            vpp.tell(&format!(
                "perfmon start bundle {bundle} type node {sampling}"
            ));
        }
        if let Mode::Stopped = mode {
            vpp.tell(&format!("perfmon start bundle {bundle} type node"));
            vpp.tell("perfmon stop");
        }
        let _visit = Visit::start(mode, &vpp.folder().join("perfmon.sock"));
        sleep(WARM_UP);
        vpp.tell("clear runtime");
        sleep(WINDOW);
        // By VPP's own clock and counts. The last thread is the one that forwards.
        let runtime = vpp.ask("show runtime");
        let (_, rates) = runtime.rsplit_once("vector rates in ").unwrap();
        rates.split_once(',').unwrap().0.parse().unwrap()
    });
}

fn main() {
    let bundle = std::env::args().nth(1).unwrap_or("runtime".into());
    println!("Bundle {bundle}");
    let is_wanted = |host| std::env::args().nth(2).is_none_or(|only| only == host);
    if is_wanted("dpdk") {
        dpdk(&bundle);
    }
    if is_wanted("testpmd") {
        testpmd(&bundle);
    }
    match vpp::prefix() {
        _ if !is_wanted("vpp") => {}
        Some(_) => [256, 4].into_iter().for_each(|batch| vpp(&bundle, batch)),
        None => product::skip("VPP", "set VPP_PREFIX to an installed VPP"),
    }
}
