//! The instance that a dataplane makes.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::worker::{NodeId, Worker};
use crate::bundle::Registry;
use crate::commands::Session;
use crate::controller::Controller;
use crate::error::{Code, Error};
use crate::machine::Machine;
use crate::snapshot::QueueUse;
use crate::socket::{self, Server};
use crate::sys::thread::lock;
use crate::sys::{fork, seccomp};

/// An ELF note of no content. By it the library that `perfmon run` preloads knows a program that
/// has this one linked in, even if that is static and stripped.
#[allow(unsafe_code)]
#[unsafe(link_section = ".note.perfmon")]
static NOTE: [u32; 5] = {
    let (name_size, content_size, kind) = (8, 0, 1);
    let name = [u32::from_ne_bytes(*b"perf"), u32::from_ne_bytes(*b"mon\0")];
    [name_size, content_size, kind, name[0], name[1]]
};

/// Measures the nodes of one dataplane. Any thread may use it.
///
/// Dropping it ends the run and closes its sockets. Its workers then do nothing, and may detach later.
pub struct Perfmon {
    pub(super) controller: Arc<Controller>,
    servers: Mutex<Vec<Server>>,
}

impl Perfmon {
    /// An instance that offers these bundles on this machine.
    pub fn new(registry: Registry) -> Self {
        Self::for_machine(registry, Machine::detect())
    }

    /// An instance for any machine. For a described one it can show bundles, but not start them.
    pub fn for_machine(registry: Registry, machine: Machine) -> Self {
        // The clock's rate is measured from here on, so that it is well known by the first report.
        crate::clock::ticks_per_second();
        std::hint::black_box(&NOTE);
        fork::register_handlers();
        seccomp::try_filters();
        let controller = Controller::new(registry, machine);
        let program = std::env::current_exe().unwrap_or_default();
        controller.name_dataplane(
            &program.file_name().unwrap_or_default().to_string_lossy(),
            None,
        );
        Self {
            controller: controller.into(),
            servers: Mutex::default(),
        }
    }

    /// The id of the node of this name, which is registered if it is new. A run need not stop.
    pub fn register_node(&self, name: &str) -> Result<NodeId, Error> {
        self.controller.refuse_if_forked()?;
        self.controller.register_node(name).map(NodeId::from)
    }

    /// Says that packets enter a worker by this node. Its packets a second are then those of such
    /// nodes, and not those of its busiest, which a packet may pass twice.
    pub fn mark_input(&self, node: NodeId) -> Result<(), Error> {
        self.controller.refuse_if_forked()?;
        self.controller.mark_input(node.into(), None)
    }

    /// The same, and that one of its calls takes up to so many packets when they are waiting. Capacity
    /// is then for batches of that size, and not for the largest that happened to be seen.
    pub fn set_batch_limit(&self, input: NodeId, packets: u32) -> Result<(), Error> {
        self.controller.refuse_if_forked()?;
        if packets == 0 {
            return Err(Error::new(
                Code::Invalid,
                "a batch's limit must be 1 or more",
            ));
        }
        self.controller.mark_input(input.into(), Some(packets))
    }

    /// Says what the dataplane is, for recordings. Without this it has its program's name, and no version.
    pub fn name_dataplane(&self, name: &str, version: Option<&str>) -> Result<(), Error> {
        self.controller.refuse_if_forked()?;
        self.controller.name_dataplane(name, version);
        Ok(())
    }

    /// Makes the calling thread a worker. If a bundle runs, it takes part at once.
    pub fn attach_worker(&self, name: &str) -> Result<Worker, Error> {
        Worker::attach(&self.controller, name, None)
    }

    /// The same, with the number that tables show after its name.
    pub fn attach_worker_at(&self, name: &str, index: u32) -> Result<Worker, Error> {
        Worker::attach(&self.controller, name, Some(index))
    }

    /// Makes another thread of this process a worker, by its id in the kernel. It gets a row, thread
    /// bundles and profiles, and need do nothing for that. If it attaches later, it
    /// finds its events open and its table mapped.
    pub fn add_thread(&self, name: &str, tid: i32) -> Result<(), Error> {
        self.controller.refuse_if_forked()?;
        self.controller.add_thread(name, tid)
    }

    /// Takes away a thread that was added and has not attached. Its totals stay in the run.
    /// One that has ended is taken away by the next command.
    pub fn remove_thread(&self, tid: i32) {
        if !self.controller.is_forked() {
            self.controller.remove_threads(|added| added == tid);
        }
    }

    /// Names the device behind a node, such as a port's. Tables show it beside the node.
    #[doc(hidden)]
    pub fn name_device(&self, node: NodeId, device: &str) {
        if !self.controller.is_forked() {
            self.controller.name_device(node.into(), device);
        }
    }

    /// Adds to what the worker with this thread has put in a queue or taken from it.
    #[doc(hidden)]
    pub fn add_queue_use(&self, tid: i32, used: &QueueUse) {
        if !self.controller.is_forked() {
            self.controller.add_queue_use(tid, used);
        }
    }

    /// [`Worker::idle`] for the worker with this thread, from another.
    #[doc(hidden)]
    pub fn excuse_thread(&self, tid: i32) {
        if !self.controller.is_forked() {
            self.controller.excuse_thread(tid);
        }
    }

    /// The name of the worker with this thread.
    #[doc(hidden)]
    pub fn worker_name(&self, tid: i32) -> Option<String> {
        self.controller.refuse_if_forked().ok()?;
        self.controller.worker_name(tid)
    }

    /// Whether this instance attached the worker.
    #[doc(hidden)]
    pub fn has_worker(&self, worker: &Worker) -> bool {
        Arc::ptr_eq(worker.controller(), &self.controller)
    }

    /// Carries out one of the manual's commands, and returns its answer.
    /// A worker may give one between two dispatches.
    pub fn command(&self, line: &str) -> Result<String, Error> {
        Session::new(self.controller.clone(), None).command(line)
    }

    /// Serves the commands on a Unix socket that only this user and root can use.
    pub fn listen(&self, path: &Path) -> Result<(), Error> {
        self.controller.refuse_if_forked()?;
        let server = Server::start(&self.controller, path)?;
        lock(&self.servers).push(server);
        Ok(())
    }

    /// The same on this path, or if another host has that, on one that ends with the process's id.
    /// Returns which. `perfmon hosts` finds either.
    pub fn listen_at_or_beside(&self, usual: &Path) -> Result<PathBuf, Error> {
        let mut own = usual.as_os_str().to_owned();
        own.push(format!(".{}", std::process::id()));
        match self.listen(usual) {
            Err(error) if error.code() == Code::Busy => {
                self.listen(own.as_ref()).map(|()| own.into())
            }
            listened => listened.map(|()| usual.into()),
        }
    }

    /// The same on the default path, or else in any usual folder that can be written.
    #[doc(hidden)]
    pub fn listen_anywhere(&self) -> Result<PathBuf, Error> {
        let first = self.listen_at_or_beside(&socket::default_path());
        ["/tmp", "/dev/shm", "/var/tmp", "."]
            .into_iter()
            .fold(first, |listened, folder| {
                listened.or_else(|error| {
                    self.listen_at_or_beside(&Path::new(folder).join("perfmon.sock"))
                        .or(Err(error))
                })
            })
    }

    /// Closes the sockets, and ends every run. It may listen again later.
    #[doc(hidden)]
    pub fn stop_listening(&self) {
        if !self.controller.is_forked() {
            let servers = std::mem::take(&mut *lock(&self.servers));
            drop(servers);
            self.controller.reset_all();
        }
    }

    /// Waits for the library's threads, after that. Each worker must get to [`Worker::sync`] meanwhile.
    #[doc(hidden)]
    pub fn join_threads(&self) {
        self.controller.services.join();
    }

    /// Whether every worker has let go of the runs that have ended.
    #[doc(hidden)]
    pub fn is_tidy(&self) -> bool {
        self.controller.is_tidy()
    }

    /// Ends the thread that waits for that, until the next command. It is for a host that has taken its hooks out.
    #[doc(hidden)]
    pub fn rest(&self) {
        self.controller.rest();
    }

    /// Has `callback` called for `perfmon detach`, on a thread of the library's own.
    #[doc(hidden)]
    pub fn on_detach(&self, callback: impl Fn() + Send + Sync + 'static) {
        let _ = self.controller.on_detach.set(Box::new(callback));
    }

    /// For a host that wraps its nodes only while a bundle runs.
    ///
    /// `callback` gets true just before the first run starts, and may refuse with a reason. It gets false
    /// after the last has stopped, or failed to start after all. It is called on the thread that gave
    /// the command, or on one of the library's own. It may register nodes, but not give a command.
    /// After a stop, let each worker call [`Worker::sync`].
    pub fn on_start_and_stop(
        &self,
        callback: impl FnMut(bool) -> Result<(), String> + Send + 'static,
    ) -> Result<(), Error> {
        self.controller.refuse_if_forked()?;
        self.controller.set_callback(Box::new(callback))
    }

    /// Has `callback` called whenever the workers may have been told something new, under the same
    /// rules as that of [`Self::on_start_and_stop`].
    pub fn on_change(&self, callback: impl FnMut() + Send + 'static) -> Result<(), Error> {
        self.controller.refuse_if_forked()?;
        self.controller.set_change_callback(Box::new(callback))
    }

    /// Starts a thread that, like the library's own, takes no signals and keeps off the workers'
    /// cores. Dropping the instance on another thread waits for it.
    #[doc(hidden)]
    pub fn spawn(&self, name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
        self.controller.services.spawn(name, work)
    }

    /// Has those threads run on these CPUs, where no worker does.
    #[doc(hidden)]
    pub fn prefer_cpus(&self, cpus: impl IntoIterator<Item = u32>) {
        self.controller.services.prefer(cpus.into_iter().collect());
    }
}

impl Drop for Perfmon {
    fn drop(&mut self) {
        let servers = std::mem::take(self.servers.get_mut().unwrap_or_else(|e| e.into_inner()));
        if self.controller.is_forked() {
            // The sockets, threads and counters are still the parent's.
            return std::mem::forget((servers, self.controller.clone()));
        }
        self.controller.shut_down();
        drop(servers);
        self.controller.services.join();
    }
}
