//! Keeps the stubs in place while a bundle runs. DPDK tells nobody when it starts a port or makes a
//! graph, so this looks again and again.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use perfmon_plugin::Perfmon;

use crate::bindings::{NO_KEY, Pool, STUBS_A_POOL, replace};
use crate::dpdk::Dpdk;
use crate::graphs::{Content, Name, Node, Zone, text_of};
use crate::output::say;

/// The time between two scans: usually, and for a while after the program has changed anything.
const USUAL_WAIT: Duration = Duration::from_millis(4);
const SHORT_WAIT: Duration = Duration::from_micros(100);
const SETTLING: Duration = Duration::from_secs(2);
/// Stubs stay this long after a stop, and up to the longer time until the workers have let go of their counters.
const AFTER_A_STOP: Duration = Duration::from_millis(20);
const LETTING_GO: Duration = Duration::from_secs(1);
/// A parent that becomes a daemon ends just after its fork, and must not hold DPDK's lock then.
const AFTER_A_FORK: Duration = Duration::from_millis(200);

/// Changes every few milliseconds while stubs are in, so that one comparison tells a worker that
/// nothing else has. The upper half counts restarts, and the lower is a clock. Its last two bits are 0.
pub static EPOCH: Epoch = Epoch(AtomicU64::new(1 << 32));

#[repr(align(128))]
pub struct Epoch(AtomicU64);

/// Where `process` is in a node, or 0 until a graph is found. From then on ports are not measured.
pub static PROCESS_OFFSET: AtomicUsize = AtomicUsize::new(0);

/// Whether bursts are only followed for the drops: no bundle runs, or a graph's nodes are measured instead.
pub static IS_LIGHT: AtomicBool = AtomicBool::new(false);

/// Whether a thread that makes its first call now may do so in a graph that no scan has seen. One that
/// was forwarding when the run started has made its first by then, and is not held up for a scan.
pub static MAY_HAVE_NEW_GRAPH: AtomicBool = AtomicBool::new(false);
const FIRST_CALLS: Duration = Duration::from_millis(20);

impl Epoch {
    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// Makes every worker forget what it has open.
    pub fn restart(&self) {
        self.0.fetch_add(1 << 32, Relaxed);
    }

    fn set_time(&self, time: Duration) {
        let milliseconds = time.as_millis() as u32 & !3;
        let epoch = self.get() >> 32 << 32 | u64::from(milliseconds);
        if epoch != self.get() {
            self.0.store(epoch, Relaxed);
        }
    }

    pub fn has_restarted(earlier: u64, later: u64) -> bool {
        earlier >> 32 != later >> 32
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Idle,
    /// Only drops are wanted.
    Light,
    Running,
    Stopped(Instant),
    /// DPDK's memory may be gone.
    Closed,
}

pub struct Scanner {
    dpdk: &'static Dpdk,
    state: State,
    /// Graphs are in shared memory, so only one process may put its addresses there.
    owns_graphs: bool,
    has_graphs: bool,
    node_ids: HashMap<Name, Option<u32>>,
    born: Instant,
    started: Instant,
    fingerprint: Option<usize>,
    last_change: Instant,
    last_fork: Option<Instant>,
    lines_said: Vec<String>,
}

/// What a look at the memzones found.
#[derive(Default)]
struct Found {
    fingerprint: usize,
    has_graph: bool,
    has_unusable_graph: bool,
    /// The nodes that have no stub.
    bare_nodes: Vec<Name>,
}

impl Scanner {
    pub fn new(dpdk: &'static Dpdk, may_own_graphs: bool) -> Self {
        Self {
            dpdk,
            // The child of a fork starts with stubs in its ports.
            state: State::Stopped(Instant::now()),
            owns_graphs: may_own_graphs && dpdk.has_graph_library && dpdk.eal.is_primary(),
            has_graphs: false,
            node_ids: HashMap::new(),
            born: Instant::now(),
            started: Instant::now(),
            fingerprint: None,
            last_change: Instant::now(),
            last_fork: None,
            lines_said: Vec::new(),
        }
    }

    /// Looks now. A thread's first call may come from a graph that was made a moment ago, or in
    /// which a node's init has since put its own function in place of our stub.
    pub fn catch_up(&mut self, perfmon: &Perfmon) {
        if self.state == State::Running {
            // The next step meets the same problem, and says so.
            let _ = self.wrap(perfmon);
        }
    }

    /// Puts the stubs in, or says why a run cannot start.
    pub fn start(&mut self, perfmon: &Perfmon) -> Result<(), String> {
        if self.state == State::Closed {
            return Err("the program is ending".into());
        }
        IS_LIGHT.store(self.has_graphs, Relaxed);
        EPOCH.restart();
        MAY_HAVE_NEW_GRAPH.store(false, Relaxed);
        self.started = Instant::now();
        (self.state, self.fingerprint) = (State::Running, None);
        self.wrap(perfmon).inspect_err(|_| self.stop())
    }

    pub fn expect_new_graphs(&self) {
        MAY_HAVE_NEW_GRAPH.store(self.owns_graphs, Relaxed);
    }

    pub fn stop(&mut self) {
        if self.state == State::Running {
            self.state = State::Stopped(Instant::now());
        }
    }

    pub fn close(&mut self) {
        if !matches!(self.state, State::Idle | State::Closed) {
            self.unwrap_nodes();
            self.unwrap_bursts();
        }
        self.state = State::Closed;
    }

    /// It neither locks nor allocates.
    pub fn wrap_bursts_in_child(&self) {
        IS_LIGHT.store(false, Relaxed);
        if self.state != State::Closed {
            self.dpdk.devices.wrap(self.dpdk.stubs);
            self.dpdk.vhost.iter().for_each(|vhost| _ = vhost.wrap());
        }
    }

    /// Whether DPDK's locks may be taken just now.
    pub fn may_look(&self) -> bool {
        self.state != State::Closed && !self.is_after_fork()
    }

    pub fn note_fork(&mut self) {
        self.last_fork = Some(Instant::now());
    }

    fn is_after_fork(&self) -> bool {
        (self.last_fork).is_some_and(|fork| fork.elapsed() < AFTER_A_FORK)
    }

    /// Does what is due, and returns the time until it should be called again.
    pub fn step(&mut self, perfmon: &Perfmon, wants_drops: bool) -> Option<Duration> {
        EPOCH.set_time(self.born.elapsed());
        match self.state {
            State::Running => {
                if self.started.elapsed() > FIRST_CALLS {
                    self.expect_new_graphs();
                }
                if let Err(problem) = self.wrap(perfmon) {
                    self.say_once(format!("this run misses calls: {problem}"));
                }
                let is_settled = self.last_change.elapsed() > SETTLING;
                Some(if is_settled { USUAL_WAIT } else { SHORT_WAIT })
            }
            State::Stopped(time) if time.elapsed() < AFTER_A_STOP || self.is_after_fork() => {
                Some(USUAL_WAIT)
            }
            State::Stopped(time) if time.elapsed() < LETTING_GO && !perfmon.is_tidy() => {
                Some(USUAL_WAIT)
            }
            State::Stopped(_) => {
                self.unwrap_nodes();
                self.state = State::Light;
                self.step(perfmon, wants_drops)
            }
            State::Idle | State::Light if wants_drops => {
                self.state = State::Light;
                if !IS_LIGHT.swap(true, Relaxed) {
                    EPOCH.restart();
                }
                if let Err(problem) = self.wrap_bursts() {
                    self.say_once(format!("drops are missed: {problem}"));
                }
                Some(USUAL_WAIT)
            }
            State::Light => {
                self.unwrap_bursts();
                self.state = State::Idle;
                None
            }
            State::Idle | State::Closed => None,
        }
    }

    fn wrap_bursts(&self) -> Result<(), String> {
        if !self.dpdk.vhost.iter().all(|vhost| vhost.wrap()) {
            return Err("the pointers to vhost-user's bursts cannot be made writable".into());
        }
        self.dpdk
            .devices
            .wrap(self.dpdk.stubs)
            .then_some(())
            .ok_or_else(too_few_stubs)
    }

    fn wrap(&mut self, perfmon: &Perfmon) -> Result<(), String> {
        let Dpdk { devices, stubs, .. } = self.dpdk;
        let is_paused = self.is_after_fork() && self.fingerprint.is_some();
        let found = if is_paused {
            Found::default()
        } else {
            self.look()
        };
        let fingerprint = found.fingerprint.wrapping_add(devices.fingerprint(*stubs));
        if (self.fingerprint.replace(fingerprint)).is_some_and(|last| last != fingerprint) {
            self.last_change = Instant::now();
        }
        if found.has_graph && !self.has_graphs {
            self.has_graphs = true;
            IS_LIGHT.store(true, Relaxed);
            EPOCH.restart();
        }
        let bursts = self.wrap_bursts();
        if !found.bare_nodes.is_empty() {
            self.wrap_nodes(perfmon, found.bare_nodes)?;
        }
        if found.has_unusable_graph && !self.has_graphs && self.last_change.elapsed() > SETTLING {
            let release = self.dpdk.eal.name;
            self.say_once(format!(
                "only ports are measured: the graphs are not laid out as in DPDK {release}"
            ));
        }
        bursts
    }

    fn say_once(&mut self, line: String) {
        if !self.lines_said.contains(&line) {
            say(&line);
            self.lines_said.push(line);
        }
    }

    fn each_zone(&self, mut visit: impl FnMut(usize, Content)) {
        let eal = self.dpdk.eal;
        if self.owns_graphs {
            // SAFETY: a scanner is made after EAL's start, and closed before its cleanup. The
            // zone is not used past the visit.
            unsafe {
                eal.each_zone(|_, address, length| {
                    visit(address, Zone::new(address, length).content(eal.release));
                });
            }
        }
    }

    pub fn each_node(&self, mut visit: impl FnMut(Node)) {
        self.each_zone(|_, content| {
            if let Content::Graph(graph) = content {
                graph.nodes().for_each(&mut visit);
            }
        });
    }

    fn is_bare(&self, address: usize) -> bool {
        let binding = self.dpdk.stubs.at(address);
        address != 0 && binding.is_none_or(|binding| binding.key.load(Relaxed) == NO_KEY)
    }

    fn look(&self) -> Found {
        let mut found = Found::default();
        self.each_zone(|address, content| {
            found.fingerprint = found.fingerprint.wrapping_add(address);
            match content {
                Content::Other => {}
                Content::UnusableGraph => found.has_unusable_graph = true,
                Content::Graph(graph) => {
                    found.has_graph = true;
                    PROCESS_OFFSET.store(graph.layout.process, Relaxed);
                    let bare =
                        (graph.nodes()).filter(|node| self.is_bare(node.process().load(Relaxed)));
                    found.bare_nodes.extend(bare.map(|node| node.name()));
                }
            }
        });
        found
    }

    /// Registering may be slow, so it is done between two looks and not under DPDK's lock.
    fn wrap_nodes(&mut self, perfmon: &Perfmon, names: Vec<Name>) -> Result<(), String> {
        // A secondary puts its own functions in a graph that it walks, and has no stubs of ours.
        if self.dpdk.eal.has_secondary() {
            return Err(
                "a secondary process is running, and may be walking the graphs; \
                        start the bundle before it or after it has ended"
                    .into(),
            );
        }
        let mut result = Ok(());
        for name in names {
            self.node_ids.entry(name).or_insert_with(|| {
                let id = perfmon.register_node(&text_of(&name));
                id.map_err(|error| result = Err(error.to_string()))
                    .ok()
                    .map(u32::from)
            });
        }
        let stubs = self.dpdk.stubs;
        self.each_node(|node| {
            let address = node.process().load(Relaxed);
            if self.is_bare(address)
                && let Some(&Some(id)) = self.node_ids.get(&node.name())
            {
                match stubs.bind(Pool::Node, id, stubs.behind(address)) {
                    Some(stub) => replace(node.process(), address, stub),
                    None => result = Err(too_few_stubs()),
                }
            }
        });
        result
    }

    /// It neither locks nor allocates.
    pub fn unwrap_bursts(&self) {
        self.dpdk.devices.unwrap(self.dpdk.stubs);
        self.dpdk.vhost.iter().for_each(|vhost| vhost.unwrap());
    }

    fn unwrap_nodes(&self) {
        let stubs = self.dpdk.stubs;
        self.each_node(|node| {
            let address = node.process().load(Relaxed);
            replace(node.process(), address, stubs.behind(address));
        });
    }
}

fn too_few_stubs() -> String {
    format!("the program has had more than {STUBS_A_POOL} different nodes or burst functions")
}
