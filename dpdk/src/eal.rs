//! The functions of DPDK's runtime that we call. They are the same in every release that we know.

use std::collections::BTreeSet;
use std::ffi::{CStr, OsStr, c_char, c_int, c_uint, c_void};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixDatagram;
use std::ptr::null_mut;
use std::{fs, io};

use crate::layout::{RELEASES, Release, ZONE_ADDRESS, ZONE_LENGTH, ZONE_NAME_SIZE, cache_line};
use crate::loader::{self, function};

type ZoneVisitor = unsafe extern "C" fn(zone: *const u8, context: *mut c_void);
type Job = extern "C" fn(*mut c_void) -> c_int;
pub type LcoreBegins = extern "C" fn(lcore: c_uint, *mut c_void) -> c_int;
pub type LcoreEnds = extern "C" fn(lcore: c_uint, *mut c_void);

/// The address of a `struct rte_bus` of ours.
pub struct Bus(usize);

pub struct Eal {
    pub release: &'static Release,
    /// As in `22.11`.
    pub name: &'static str,
    /// None if its rings do not tell. Only ports and graphs are then measured.
    pub cache_line: Option<usize>,
    register_bus: unsafe extern "C" fn(*mut c_void),
    unregister_bus: unsafe extern "C" fn(*mut c_void),
    walk_zones: unsafe extern "C" fn(ZoneVisitor, *mut c_void),
    process_type: extern "C" fn() -> c_int,
    runtime_folder: extern "C" fn() -> *const c_char,
    lcore_count: extern "C" fn() -> c_uint,
    next_lcore: extern "C" fn(after: c_uint, skip_main: c_int, wrap: c_int) -> c_uint,
    lcore_cpus: unsafe extern "C" fn(c_uint) -> libc::cpu_set_t,
    launch: extern "C" fn(Job, *mut c_void, lcore: c_uint) -> c_int,
    wait: extern "C" fn(lcore: c_uint) -> c_int,
    lcore_state: extern "C" fn(lcore: c_uint) -> c_int,
    follow_lcores:
        unsafe extern "C" fn(*const c_char, LcoreBegins, LcoreEnds, *mut c_void) -> *mut c_void,
    /// Where the process could run before EAL pinned its threads.
    first_cpus: BTreeSet<u32>,
}

/// The version of the DPDK in this process, if it shows one.
pub fn version() -> Option<String> {
    if loader::symbol(c"rte_version").is_none() {
        loader::find_plugin_with(c"rte_version");
    }
    // SAFETY: that is its type, and it returns a static string.
    unsafe {
        let version = function::<extern "C" fn() -> *const c_char>(c"rte_version")?;
        Some(CStr::from_ptr(version()).to_string_lossy().into_owned())
    }
}

fn cpus_in(set: libc::cpu_set_t) -> impl Iterator<Item = u32> {
    // SAFETY: each number is within the set.
    (0..libc::CPU_SETSIZE as u32).filter(move |&cpu| unsafe { libc::CPU_ISSET(cpu as usize, &set) })
}

impl Eal {
    /// Finds the functions of this version of DPDK, or says why it cannot be measured.
    pub fn find(version: &str) -> Result<Self, String> {
        let (release, name) = Release::of(version).ok_or_else(|| {
            let known = RELEASES
                .each_ref()
                .map(|release| release.names.join(", "))
                .join(", ");
            format!("it has {version}, and perfmon knows only {known}")
        })?;
        let hidden = "it hides some of DPDK's functions; link it with --export-dynamic";
        Self::of(release, name).ok_or(hidden.into())
    }

    fn of(release: &'static Release, name: &'static str) -> Option<Self> {
        // SAFETY: those are the functions' types, and the set is valid for its size.
        unsafe {
            let mut cpus = std::mem::zeroed();
            libc::sched_getaffinity(0, size_of_val(&cpus), &mut cpus);
            let ring_size =
                function::<extern "C" fn(c_uint, c_uint) -> isize>(c"rte_ring_get_memsize_elem");
            Some(Self {
                release,
                name,
                cache_line: ring_size.and_then(|size| cache_line(size(4, 1) as usize)),
                register_bus: function(c"rte_bus_register")?,
                unregister_bus: function(c"rte_bus_unregister")?,
                walk_zones: function(c"rte_memzone_walk")?,
                process_type: function(c"rte_eal_process_type")?,
                runtime_folder: function(c"rte_eal_get_runtime_dir")?,
                lcore_count: function(c"rte_lcore_count")?,
                next_lcore: function(c"rte_get_next_lcore")?,
                lcore_cpus: function(c"rte_lcore_cpuset")?,
                launch: function(c"rte_eal_remote_launch")?,
                wait: function(c"rte_eal_wait_lcore")?,
                lcore_state: function(c"rte_eal_get_lcore_state")?,
                follow_lcores: function(c"rte_lcore_callback_register")?,
                first_cpus: cpus_in(cpus).collect(),
            })
        }
    }

    /// A bus with no devices, which EAL tells as it scans, probes and cleans up.
    pub fn make_bus(&self, [scan, probe, cleanup]: [extern "C" fn() -> c_int; 3]) -> Bus {
        extern "C" fn no_device() -> *const c_void {
            std::ptr::null()
        }
        let layout = self.release.bus;
        let bus = vec![std::ptr::null::<()>(); layout.words].leak();
        bus[layout.name] = c"perfmon".as_ptr().cast();
        bus[layout.scan] = scan as _;
        bus[layout.probe] = probe as _;
        bus[layout.find_device] = no_device as _;
        bus[layout.iterate_devices] = no_device as _;
        bus[layout.cleanup] = cleanup as _;
        Bus(bus.as_mut_ptr().expose_provenance())
    }

    /// Adds it to EAL's list, or takes it out. A thread that walks the list meanwhile sees it or does not.
    ///
    /// # Safety
    /// It is not there yet, or else it is.
    pub unsafe fn set_listed(&self, bus: &Bus, is_listed: bool) {
        let change = if is_listed {
            self.register_bus
        } else {
            self.unregister_bus
        };
        // SAFETY: passed on from the caller. It is a whole bus, which is never freed.
        unsafe { change(std::ptr::with_exposed_provenance_mut(bus.0)) };
    }

    /// The CPUs that the process was given and that no lcore has, where DPDK puts its own helpers.
    pub fn spare_cpus(&self) -> BTreeSet<u32> {
        let (mut spare, mut lcore) = (self.first_cpus.clone(), c_uint::MAX);
        for _ in 0..(self.lcore_count)() {
            lcore = (self.next_lcore)(lcore, 0, 1);
            // SAFETY: EAL has this lcore.
            for cpu in cpus_in(unsafe { (self.lcore_cpus)(lcore) }) {
                spare.remove(&cpu);
            }
        }
        spare
    }

    /// Runs `job` on each lcore in turn, with one more than its number, or 0 on the main one. For
    /// that one, while the others wait for work.
    pub fn on_each_lcore(&self, job: Job) {
        job(null_mut());
        let mut lcore = c_uint::MAX;
        for _ in 1..(self.lcore_count)() {
            lcore = (self.next_lcore)(lcore, 1, 1);
            if (self.launch)(
                job,
                std::ptr::without_provenance_mut(lcore as usize + 1),
                lcore,
            ) == 0
            {
                (self.wait)(lcore);
            }
        }
    }

    /// A thread calls these as it registers and unregisters. `begins` is first called here, once
    /// for each lcore that there is.
    pub fn follow_lcores(&self, begins: LcoreBegins, ends: LcoreEnds) {
        // SAFETY: the name ends with NUL, and the functions are never unloaded.
        unsafe { (self.follow_lcores)(c"perfmon".as_ptr(), begins, ends, null_mut()) };
    }

    /// Whether an lcore has no work, since none was launched or that has returned.
    pub fn is_waiting(&self, lcore: u32) -> bool {
        (self.lcore_state)(lcore) == 0
    }

    pub fn is_primary(&self) -> bool {
        (self.process_type)() == 0
    }

    /// Whether a secondary process lives. Each keeps a socket beside the primary's.
    pub fn has_secondary(&self) -> bool {
        // SAFETY: it returns a static string.
        let folder = unsafe { CStr::from_ptr((self.runtime_folder)()) };
        let files = fs::read_dir(OsStr::from_bytes(folder.to_bytes()));
        let mut sockets = (files.into_iter().flatten().flatten())
            .filter(|file| file.file_name().as_bytes().starts_with(b"mp_socket_"));
        sockets.any(|file| {
            let connected = UnixDatagram::unbound().and_then(|probe| probe.connect(file.path()));
            !connected.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
        })
    }

    /// Gives the name, address and length of each memzone. None is freed meanwhile, and the program may
    /// be waiting to, so `visit` must be quick.
    ///
    /// # Safety
    /// EAL has started, and has not cleaned up.
    pub unsafe fn each_zone<F: FnMut(&[u8], usize, usize)>(&self, mut visit: F) {
        unsafe extern "C" fn call<F: FnMut(&[u8], usize, usize)>(
            zone: *const u8,
            visit: *mut c_void,
        ) {
            // SAFETY: DPDK passes a memzone, and our closure.
            unsafe {
                let field = |offset| zone.add(offset).cast::<usize>().read();
                let name = std::slice::from_raw_parts(zone, ZONE_NAME_SIZE);
                let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
                (*visit.cast::<F>())(name, field(ZONE_ADDRESS), field(ZONE_LENGTH));
            }
        }
        // SAFETY: passed on from the caller.
        unsafe { (self.walk_zones)(call::<F>, (&raw mut visit).cast()) }
    }
}
