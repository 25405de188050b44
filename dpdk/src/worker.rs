//! A thread of the program's, from its first call of a stub to its end.
//!
//! Where there is no graph, each burst is a dispatch of its queue's node. The time from one burst
//! to the next is a dispatch of `application`:
//!
//! ```text
//!   | rx-p0q0 | application | tx-p1q0 | application | rx-p0q0 | application | rx-p0q0 |
//!       32          32          32      busy, none    empty       empty         32        packets
//! ```

use std::cell::{Cell, RefCell};
use std::hint::cold_path;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::compiler_fence;
use std::time::Duration;

use perfmon_plugin::Worker;
use perfmon_plugin::internal::{Hook, Outcome};

use crate::bindings::{NO_KEY, Pool};
use crate::host::Host;
use crate::output::say;
use crate::scanner::{Epoch, MAY_HAVE_NEW_GRAPH};

/// A thread that had no packets in hand and made no burst for this long had stopped forwarding.
const PAUSE: Duration = Duration::from_millis(100);
const CACHE_BITS: u32 = 7;

/// What is known of the queue that a stub was called for.
#[derive(Clone, Copy)]
#[repr(align(32))]
pub struct Cached {
    queue: usize,
    stub: u32,
    pub node: u32,
    pub function: usize,
}

impl Cached {
    const NONE: Self = Self {
        queue: 0,
        stub: u32::MAX,
        node: NO_KEY,
        function: 0,
    };
}

struct Queue {
    port: u32,
    pool: Pool,
    number: u16,
    node: u32,
}

#[repr(C)]
pub struct Thread {
    pub hook: &'static Hook,
    /// That of its last burst.
    pub epoch: Cell<u64>,
    pub application: u32,
    /// What the open dispatch of `application` comes to, unless it goes on to send.
    work: Cell<Outcome>,
    /// Received and not yet sent. What is sent beyond those, the application has made itself.
    packets_in_hand: Cell<u64>,
    /// Queues by their stub and their address. It is emptied at each epoch, since a queue
    /// may be freed and its address given to another.
    cache: [Cell<Cached>; 1 << CACHE_BITS],
    queues: RefCell<Vec<Queue>>,
    pub host: &'static Host,
    _worker: Option<Worker>,
}

pub fn own_name() -> String {
    let mut name = [0u8; 17];
    // SAFETY: the kernel writes at most 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    match name.split(|&byte| byte == 0).next() {
        None | Some([]) => "worker".into(),
        Some(name) => String::from_utf8_lossy(name).into_owned(),
    }
}

impl Thread {
    /// Makes the calling thread a worker. If that fails, it says so and measures nothing.
    pub fn attach(host: &'static Host) -> Option<Box<Self>> {
        let perfmon = host.perfmon.upgrade()?;
        if MAY_HAVE_NEW_GRAPH.load(Relaxed) {
            host.scanner().catch_up(&perfmon);
        }
        let name = own_name();
        let attached = perfmon
            .register_node("application")
            .and_then(|application| Ok((u32::from(application), perfmon.attach_worker(&name)?)));
        let attached =
            attached.map_err(|error| say(format_args!("thread {name} is not measured: {error}")));
        let (application, worker) = attached.ok().unzip();
        Some(Box::new(Self {
            hook: (worker.as_ref()).map_or_else(|| &*Box::leak(Box::default()), Worker::hook),
            epoch: Cell::new(0),
            application: application.unwrap_or(NO_KEY),
            work: Cell::default(),
            packets_in_hand: Cell::new(0),
            cache: std::array::from_fn(|_| Cell::new(Cached::NONE)),
            queues: RefCell::default(),
            host,
            _worker: worker,
        }))
    }

    #[inline(always)]
    fn entry(&self, stub: u32, queue: usize) -> &Cell<Cached> {
        let hash = (queue as u32).wrapping_add(stub).wrapping_mul(0x9e37_79b9);
        &self.cache[(hash >> (u32::BITS - CACHE_BITS)) as usize]
    }

    #[inline(always)]
    pub fn cached(&self, stub: u32, queue: usize) -> Option<&Cell<Cached>> {
        let entry = self.entry(stub, queue);
        if entry.get().queue != queue {
            cold_path();
            return None;
        }
        // Two branches take fewer instructions than the one that the compiler would make of them.
        compiler_fence(SeqCst);
        (entry.get().stub == stub).then_some(entry)
    }

    pub fn cache(&self, stub: u32, function: usize, queue: usize, node: u32) {
        self.entry(stub, queue).set(Cached {
            queue,
            stub,
            node,
            function,
        });
    }

    /// The node of a queue, which is registered at its first burst.
    ///
    /// # Safety
    /// The caller is in a burst on this port.
    pub unsafe fn find_node(&self, port: u32, pool: Pool, queue: usize) -> Option<u32> {
        // SAFETY: passed on from the caller.
        let number = unsafe {
            self.host
                .dpdk
                .ports
                .as_ref()?
                .queue_number(port, pool, queue)
        }?;
        let mut queues = self.queues.borrow_mut();
        let known =
            (queues.iter()).find(|it| (it.port, it.pool, it.number) == (port, pool, number));
        known.map(|queue| queue.node).or_else(|| {
            let direction = if pool == Pool::Tx { "tx" } else { "rx" };
            let name = format!("{direction}-p{port}q{number}");
            // The table counts the calls of a node that could not be registered.
            let node = self
                .host
                .perfmon
                .upgrade()?
                .register_node(&name)
                .map_or(NO_KEY, u32::from);
            queues.push(Queue {
                port,
                pool,
                number,
                node,
            });
            Some(node)
        })
    }

    /// After a burst: notes what it leaves for the application to do.
    #[inline(always)]
    pub fn take_packets(&self, pool: Pool, moved: u16) {
        let in_hand = self.packets_in_hand.get();
        let (packets, in_hand) = match (pool, in_hand.checked_sub(moved.into())) {
            (Pool::Tx, Some(left)) => (0, left),
            (Pool::Tx, None) => {
                cold_path();
                std::hint::black_box(());
                (u32::from(moved) - in_hand as u32, 0)
            }
            _ => (moved.into(), in_hand.wrapping_add(moved.into())),
        };
        self.packets_in_hand.set(in_hand);
        self.work.set(Outcome::new(packets, moved != 0));
    }

    /// Before a burst. One that has packets to send shows that the application was at work.
    #[inline(always)]
    pub fn application_outcome(&self, is_sending: bool) -> Outcome {
        match is_sending {
            true => Outcome::new(self.work.get().packets(), true),
            false => self.work.get(),
        }
    }

    /// Ends what is open, where the epoch may have changed since the last burst.
    pub fn enter_epoch(&self, is_open: bool, is_sending: bool, epoch: u64) {
        let has_packets = self.work.get().packets() != 0 && self.packets_in_hand.get() != 0;
        let last_epoch = self.epoch.replace(epoch);
        match Epoch::between(last_epoch, epoch) {
            None => self.restart(),
            Some(_) if !is_open => {}
            Some(time) if time >= PAUSE && !has_packets => self.hook.end(0),
            Some(_) => self.hook.end_with(self.application_outcome(is_sending)),
        }
        if last_epoch != epoch {
            self.cache.iter().for_each(|entry| entry.set(Cached::NONE));
        }
    }

    /// What was open belongs to a run that has ended.
    pub fn restart(&self) {
        self.hook.cancel();
        self.packets_in_hand.set(0);
    }
}
