//! The instance that a dataplane makes.

use std::path::Path;
use std::sync::{Arc, Mutex};

use super::{Host, NodeId, Worker, lock};
use crate::bundle::Registry;
use crate::commands::Session;
use crate::error::Error;
use crate::machine::Machine;
use crate::socket::Server;

/// Measures the nodes of one dataplane. Any thread may use it.
///
/// Dropping it ends the run and closes its sockets. Its workers then do nothing, and may detach later.
pub struct Perfmon {
    host: Arc<Host>,
    session: Session,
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
        let host = Arc::new(Host::new(registry, machine));
        Self {
            session: Session::new(host.clone(), None),
            host,
            servers: Mutex::default(),
        }
    }

    /// The id of the node of this name, which is registered if it is new. A run need not stop.
    pub fn register_node(&self, name: &str) -> Result<NodeId, Error> {
        self.host.refuse_if_forked()?;
        self.host.state().register(name).map(NodeId::from)
    }

    /// Makes the calling thread a worker. If a bundle runs, it takes part at once.
    pub fn attach_worker(&self, name: &str) -> Result<Worker, Error> {
        Worker::attach(&self.host, name, None)
    }

    /// The same, with the number that tables show after its name.
    pub fn attach_worker_at(&self, name: &str, index: u32) -> Result<Worker, Error> {
        Worker::attach(&self.host, name, Some(index))
    }

    /// Carries out one of the [commands](crate::commands), and returns its answer.
    /// A worker may give one between two dispatches.
    pub fn command(&self, line: &str) -> Result<String, Error> {
        self.session.command(line)
    }

    /// Serves the commands on a Unix socket that only this user and root can use.
    pub fn listen(&self, path: &Path) -> Result<(), Error> {
        self.host.refuse_if_forked()?;
        let server = Server::start(&self.host, path)?;
        lock(&self.servers).push(server);
        Ok(())
    }

    /// For a host that wraps its nodes only while a bundle runs.
    ///
    /// `callback` gets true just before a run starts, and may refuse with a reason. It gets false
    /// after the run has stopped, or failed to start after all. It is called on the thread that gave
    /// the command, or on one of the library's own. It may register nodes, but not give a command.
    /// After a stop, let each worker call [`Worker::sync`].
    pub fn on_start_and_stop(
        &self,
        callback: impl FnMut(bool) -> Result<(), String> + Send + 'static,
    ) -> Result<(), Error> {
        self.host.refuse_if_forked()?;
        self.host.set_callback(Some(Box::new(callback)))
    }
}

impl Drop for Perfmon {
    fn drop(&mut self) {
        let servers = std::mem::take(self.servers.get_mut().unwrap_or_else(|e| e.into_inner()));
        if self.host.is_forked() {
            // The sockets, threads and counters are still the parent's.
            return std::mem::forget((servers, self.host.clone()));
        }
        self.host.shut_down();
        drop(servers);
        self.host.services.join();
    }
}
