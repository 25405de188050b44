//! The process's instance, from EAL's start to the report at its end.

use std::error::Error;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak, mpsc};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crossbeam::atomic::AtomicCell;
use perfmon_plugin::internal::attach;
use perfmon_plugin::internal::clock::ticks_per_second;
use perfmon_plugin::internal::snapshot::HiddenInput;
use perfmon_plugin::{DropKind, Perfmon};

use crate::dpdk::Dpdk;
use crate::driver_queues::DriverQueues;
use crate::eal;
use crate::looks::{Requests, Series};
use crate::output::{self, say, say_not_measured};
use crate::pollers::Pollers;
use crate::rings::Rings;
use crate::scanner::Scanner;
use crate::settings::Settings;
use crate::tallies::Flow;

/// How long the child of a fork waits for a parent that may be ending.
const WAIT_FOR_PARENT: Duration = Duration::from_millis(100);
/// A program that exits from a signal's handler may hold a lock that the report needs.
const WAIT_FOR_REPORT: Duration = Duration::from_secs(10);

pub struct Host {
    pub dpdk: &'static Dpdk,
    settings: &'static Settings,
    pid: u32,
    socket: OnceLock<PathBuf>,
    /// Whether the bundle and the report are this process's to do.
    is_main: bool,
    /// Whether `perfmon attach` has made it.
    pub is_attached: bool,
    /// The scanner's thread owns it, so that its end closes the socket.
    pub perfmon: Weak<Perfmon>,
    pub ticks_per_second: f64,
    pub driver_queues: DriverQueues,
    /// A way in which any of its threads may get packets unseen.
    pub hidden_input: AtomicCell<Option<HiddenInput>>,
    /// Whether a port is DPDK's driver for vhost-user, whose bursts are wrapped like any other's.
    pub has_vhost_port: AtomicBool,
    /// The number and the thread of each lcore that EAL launches work on.
    pub lcores: Mutex<Vec<(u32, i32)>>,
    requests: Requests,
    scanner: Mutex<Scanner>,
    /// While it runs.
    scanner_thread: Mutex<Option<Thread>>,
    is_detaching: AtomicBool,
    has_failed_to_start: AtomicBool,
    is_ending: AtomicBool,
    has_successor: AtomicBool,
}

/// The latest host: this process's own, or that of the parent from which it forked.
static HOST: AtomicPtr<Host> = AtomicPtr::new(std::ptr::null_mut());

/// Retries until it is true or the time is up.
fn wait_until(limit: Duration, mut is_done: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    while !is_done() {
        if started.elapsed() > limit {
            return false;
        }
        thread::sleep(Duration::from_millis(1));
    }
    true
}

/// Listens on the usual socket, or beside it if another host has that.
fn listen(perfmon: &Perfmon, usual: &Path) -> Option<PathBuf> {
    let path = perfmon.listen_at_or_beside(usual).map_err(say).ok()?;
    if path != usual {
        let (usual, path) = (usual.display(), path.display());
        say(format_args!(
            "another host has {usual}, so use `--socket {path}` for this one"
        ));
    }
    Some(path)
}

impl Host {
    /// This process's own, or its parent's. Finding it takes no system call.
    pub fn latest() -> Option<&'static Self> {
        // SAFETY: hosts are never freed.
        unsafe { HOST.load(Acquire).as_ref() }
    }

    /// This process's own.
    pub fn current() -> Option<&'static Self> {
        Self::latest().filter(|host| host.pid == std::process::id())
    }

    /// The same. The child of a fork makes one when it first needs it, since most never do.
    pub fn current_or_new() -> Option<&'static Self> {
        Self::current().or_else(|| {
            let parent = Self::latest()
                .filter(|parent| !parent.is_ending.load(Relaxed) && !parent.is_attached)?;
            if !parent.has_successor.swap(true, Relaxed) {
                Self::start(parent.dpdk, parent.settings);
            }
            Self::current()
        })
    }

    /// Makes this process's host, or says why it cannot.
    pub fn start(dpdk: &'static Dpdk, settings: &'static Settings) {
        if let Err(error) = Self::try_start(dpdk, settings) {
            say_not_measured(error);
        }
    }

    /// Makes this process's host and its instance. Nothing runs yet.
    pub fn new(
        dpdk: &'static Dpdk,
        settings: &'static Settings,
    ) -> Result<(&'static Self, Arc<Perfmon>), Box<dyn Error>> {
        let perfmon = Arc::new(Perfmon::new(perfmon_bundles::registry()?));
        let program = std::env::current_exe().unwrap_or_default();
        let program = program.file_name().unwrap_or_default().to_string_lossy();
        let version = eal::version().map(|version| format!("on {version}"));
        perfmon.name_dataplane(&program, version.as_deref())?;
        let spare_cpus = dpdk.eal.spare_cpus();
        if !spare_cpus.is_empty() {
            perfmon.prefer_cpus(spare_cpus);
        }
        let is_main = Self::latest().is_none_or(Self::leaves_its_place);
        if is_main {
            dpdk.stubs.forget_nodes();
        }
        let host = &*Box::leak(Box::new(Self {
            dpdk,
            settings,
            pid: std::process::id(),
            socket: OnceLock::new(),
            is_main,
            is_attached: attach::is_attached(),
            perfmon: Arc::downgrade(&perfmon),
            ticks_per_second: ticks_per_second(),
            driver_queues: DriverQueues::default(),
            hidden_input: AtomicCell::new(None),
            has_vhost_port: false.into(),
            lcores: Mutex::default(),
            requests: Requests::default(),
            scanner: Mutex::new(Scanner::new(dpdk, is_main)),
            scanner_thread: Mutex::default(),
            is_detaching: false.into(),
            has_failed_to_start: false.into(),
            is_ending: false.into(),
            has_successor: false.into(),
        }));
        perfmon.on_start_and_stop(|is_running| host.start_or_stop(is_running))?;
        perfmon.on_look(|is_wanted| {
            host.requests.ask(
                is_wanted && !host.is_ending.load(SeqCst) && !host.is_detaching.load(SeqCst),
                || host.wake_scanner(),
            )
        })?;
        Flow::touch_first_pages();
        Ok((host, perfmon))
    }

    /// Starts the scanner's thread. That calls `after` as it ends, with whether it was for a detach.
    pub fn start_scanner(
        &'static self,
        perfmon: &Arc<Perfmon>,
        after: fn(bool),
    ) -> Result<(), Box<dyn Error>> {
        let (owned, (began, until_begun)) = (perfmon.clone(), mpsc::channel::<()>());
        self.is_detaching.store(false, SeqCst);
        perfmon.spawn("perfmon-scan", move || {
            *self.scanner_thread() = Some(thread::current());
            drop(began);
            let is_detached = self.scan(owned);
            *self.scanner_thread() = None;
            after(is_detached);
        })?;
        let _ = until_begun.recv();
        HOST.store(std::ptr::from_ref(self).cast_mut(), Release);
        Ok(())
    }

    fn try_start(dpdk: &'static Dpdk, settings: &'static Settings) -> Result<(), Box<dyn Error>> {
        let (host, perfmon) = Self::new(dpdk, settings)?;
        host.start_scanner(&perfmon, |_| {})?;
        if let Some(bundle) = settings.bundle.as_ref().filter(|_| host.is_main)
            && let Err(error) = perfmon.command(&format!("perfmon start bundle {bundle}"))
        {
            say(format_args!("the program runs with no bundle: {error}"));
            host.has_failed_to_start.store(true, Relaxed);
        }
        // Nothing forwards yet, so no thread is held up in its work.
        host.scanner().expect_new_graphs();
        if let Some(path) = listen(&perfmon, &settings.socket) {
            host.socket.get_or_init(|| path);
        }
        Ok(())
    }

    /// In its child: whether this host's process has ended, as when a program becomes a daemon.
    fn leaves_its_place(&self) -> bool {
        let has_ended = |path| wait_until(WAIT_FOR_PARENT, || UnixStream::connect(path).is_err());
        self.is_main && self.socket.get().is_some_and(has_ended)
    }

    pub fn scanner(&self) -> MutexGuard<'_, Scanner> {
        self.scanner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wake_scanner(&self) {
        self.scanner_thread().iter().for_each(Thread::unpark);
    }

    fn scanner_thread(&self) -> MutexGuard<'_, Option<Thread>> {
        self.scanner_thread
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_scanning(&self) -> bool {
        self.scanner_thread().is_some()
    }

    /// Has the scanner's thread close the socket, end the runs, take the stubs out, and end.
    pub fn detach(&self) {
        self.is_detaching.store(true, SeqCst);
        self.wake_scanner();
    }

    fn start_or_stop(&self, is_running: bool) -> Result<(), String> {
        let result = match self.perfmon.upgrade().filter(|_| is_running) {
            Some(_) if self.is_detaching.load(SeqCst) => Err("perfmon is being detached".into()),
            Some(perfmon) => self.scanner().start(&perfmon),
            None => {
                self.scanner().stop();
                Ok(())
            }
        };
        self.wake_scanner();
        result
    }

    /// Until the program ends, or else until a detach, for which it returns true.
    fn scan(&self, perfmon: Arc<Perfmon>) -> bool {
        let (mut pollers, mut rings, mut series) =
            (Pollers::new(self.dpdk), Rings::new(self.dpdk), None);
        while !self.is_ending.load(SeqCst) {
            let is_detaching = self.is_detaching.load(SeqCst);
            if is_detaching {
                perfmon.stop_listening();
            }
            let (wanted, request) = self.requests.pending();
            if series.as_ref().map(|series: &Series| series.number) != wanted {
                rings.rest();
                series = wanted.map(|number| Series::new(number, self.dpdk));
            }
            let wait = self.scanner().step(&perfmon, wanted.is_some());
            if let (Some(series), Some(request)) = (&mut series, request) {
                let is_whole = self.look_around(&perfmon, series, &mut pollers, &mut rings);
                self.requests.answer(request, is_whole);
            }
            if is_detaching && wait.is_none() {
                perfmon.rest();
                return true;
            }
            wait.map_or_else(thread::park, thread::park_timeout);
        }
        if let Some(series) = &mut series {
            self.look_around(&perfmon, series, &mut pollers, &mut rings);
        }
        self.requests.answer(u64::MAX, false);
        // It fails if nothing runs, which is as good.
        let _ = perfmon.command("perfmon stop");
        self.scanner().close();
        if let Err(error) = self.report(&perfmon) {
            say(format_args!("there is no report: {error}"));
        }
        perfmon.stop_listening();
        false
    }

    /// Returns whether it saw all. Only DPDK is asked under the scanner's lock, which the program may be waiting for.
    fn look_around(
        &self,
        perfmon: &Perfmon,
        series: &mut Series,
        pollers: &mut Pollers,
        rings: &mut Rings,
    ) -> bool {
        let scanner = self.scanner();
        if !scanner.may_look() {
            return false;
        }
        // SAFETY: the scanner has not been closed, and EAL's cleanup waits for that.
        let looked = unsafe { series.look(&scanner, rings, perfmon, self.is_main) };
        drop(scanner);
        pollers.add_new(perfmon);
        rings.give_to_threads(perfmon, &self.driver_queues, pollers);
        for &(lcore, tid) in self
            .lcores
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .iter()
        {
            if self.dpdk.eal.is_waiting(lcore) {
                perfmon.excuse_thread(tid);
            }
        }
        let unknown_ring = rings
            .has_unknown_consumer()
            .then_some(HiddenInput::UnknownRing);
        let static_vhost = (pollers.has_static_vhost() && !self.has_vhost_port.load(Relaxed))
            .then_some(HiddenInput::StaticVhost);
        self.hidden_input.store(static_vhost.or(unknown_ring));
        let looked = looked.and_then(|is_whole| rings.note_fullness(perfmon).map(|()| is_whole));
        looked.unwrap_or_else(|error| {
            let _ = perfmon.mark_uncounted(
                "further places",
                DropKind::Missed,
                Some(&error.to_string()),
            );
            true
        })
    }

    fn report(&self, perfmon: &Perfmon) -> Result<(), Box<dyn Error>> {
        match self.settings {
            _ if !self.is_main || self.has_failed_to_start.load(Relaxed) => {}
            Settings {
                json: Some(report), ..
            } => {
                let statistics = perfmon.command("show perfmon statistics json")?;
                report
                    .write(&statistics)
                    .map_err(|error| format!("cannot write {}: {error}", report.path.display()))?;
            }
            Settings {
                bundle: Some(_), ..
            } => output::write(&perfmon.command("show perfmon statistics")?),
            _ => {}
        }
        Ok(())
    }

    /// Takes the stubs out, reports, and closes the socket. DPDK's memory is not read after this.
    pub fn end(&self) {
        if !self.is_ending.swap(true, SeqCst) {
            self.wake_scanner();
            wait_until(WAIT_FOR_REPORT, || !self.is_scanning());
        }
    }
}
