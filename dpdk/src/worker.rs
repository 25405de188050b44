//! A thread of the program's, from its first call of a stub to its end, and the queues that it uses.

use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering::Relaxed;

use perfmon_plugin::Worker;
use perfmon_plugin::internal::snapshot::HiddenInput;
use perfmon_plugin::internal::{Hook, thread};

use crate::bindings::{NO_KEY, Pool};
use crate::host::Host;
use crate::output::say;
use crate::queue::{Family, Queue};
use crate::queue_cache::{Cached, QueueCache};
use crate::rounds::{Request, Rounds};
use crate::scanner::{Epoch, MAY_HAVE_NEW_GRAPH};
use crate::tallies::{Flow, TallyId};

struct KnownQueue {
    queue: Queue,
    node: u32,
    /// What its driver is given for it. Another address may mean another device.
    address: usize,
    device_name: Option<String>,
    /// The most that a burst was seen to ask of an input.
    batch_limit: u16,
    /// The thread's count of epochs when it last used it.
    last_used: u64,
}

#[repr(C)]
pub struct Thread {
    pub rounds: Rounds,
    /// That of its last burst.
    pub epoch: Cell<u64>,
    pub flow: &'static Flow,
    /// Whether it has called a graph's source node. One that has none waits between its nodes.
    pub polls: Cell<bool>,
    /// It is emptied at each epoch, since a queue may be freed and its address given to another.
    pub cache: QueueCache,
    queues: RefCell<Vec<KnownQueue>>,
    /// For each queue, the fewest ticks from an empty poll to its next burst. Past 255, queues share the last.
    shortest_steps: [Cell<u32>; 256],
    /// The epochs in which it has made a burst.
    epochs: Cell<u64>,
    /// Whether it has asked a driver to wait, since the hook was last told.
    pub waits_in_bursts: Cell<bool>,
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
        let hook = (worker.as_ref()).map_or_else(|| &*Box::leak(Box::default()), Worker::hook);
        Some(Box::new(Self {
            rounds: Rounds::new(hook, application.unwrap_or(NO_KEY), host.ticks_per_second),
            epoch: Cell::new(0),
            flow: Flow::own(),
            polls: Cell::new(false),
            cache: QueueCache::new(),
            queues: RefCell::default(),
            shortest_steps: [const { Cell::new(u32::MAX) }; _],
            epochs: Cell::new(0),
            waits_in_bursts: Cell::new(false),
            host,
            _worker: worker,
        }))
    }

    #[inline(always)]
    pub fn hook(&self) -> &'static Hook {
        self.rounds.hook
    }

    pub fn remember(&self, stub: u32, function: usize, queue: usize, node: u32, tally: TallyId) {
        let place = self
            .queues
            .borrow()
            .iter()
            .position(|known| known.node == node);
        self.cache.insert(Cached {
            queue,
            stub,
            node,
            function,
            tally,
            place: place
                .and_then(|place| place.try_into().ok())
                .unwrap_or(u8::MAX),
        });
    }

    pub fn shortest_step(&self, entry: Cached) -> &Cell<u32> {
        &self.shortest_steps[usize::from(entry.place)]
    }

    /// The node of a queue, which is registered at its first burst.
    ///
    /// # Safety
    /// The caller is in a burst on this queue, whose driver has been given `address` and `count`.
    pub unsafe fn find_node(&self, queue: Queue, address: usize, count: u16) -> Option<u32> {
        let mut queues = self.queues.borrow_mut();
        let place = match queues.iter().position(|known| known.queue == queue) {
            Some(place) => place,
            None => {
                let perfmon = self.host.perfmon.upgrade()?;
                let node = perfmon.register_node(&queue.node_name());
                queues.push(KnownQueue {
                    queue,
                    // The table counts the calls of a node that could not be registered.
                    node: node.map_or(NO_KEY, u32::from),
                    address: !address,
                    device_name: None,
                    batch_limit: 0,
                    last_used: 0,
                });
                queues.len() - 1
            }
        };
        let known = &mut queues[place];
        let (node, is_vhost) = (known.node, queue.device.family == Family::Vhost);
        let is_new = std::mem::replace(&mut known.address, address) != address;
        let last_used = std::mem::replace(&mut known.last_used, self.epochs.get());
        if queue.is_input() && count > known.batch_limit {
            known.batch_limit = count;
            // It fails only for a node that could not be registered.
            let _ = (self.host.perfmon.upgrade()?).set_batch_limit(node.into(), count.into());
        }
        if is_new && !is_vhost {
            // SAFETY: passed on from the caller.
            unsafe { self.host.driver_queues.note(thread::id(), queue, address) };
        }
        // A vhost-user device leaves its number to the next that connects.
        if is_new || (is_vhost && last_used != known.last_used) {
            // SAFETY: passed on from the caller.
            let name = unsafe { self.host.dpdk.name_of(queue.device) };
            if let Some(name) = name.filter(|name| known.device_name.as_ref() != Some(name)) {
                self.host.perfmon.upgrade()?.name_device(node.into(), &name);
                if !is_vhost
                    && ["net_vhost", "eth_vhost"]
                        .iter()
                        .any(|driver| name.starts_with(driver))
                {
                    self.host.has_vhost_port.store(true, Relaxed);
                }
                known.device_name = Some(name);
            }
        }
        if queue.pool == Pool::Rx && !self.is_recent(last_used) {
            self.rounds.queues_polled.set(self.count_polled(&queues));
        }
        Some(node)
    }

    /// Whether that count of epochs is the present one or the one before.
    fn is_recent(&self, epochs: u64) -> bool {
        epochs != 0 && epochs + 1 >= self.epochs.get()
    }

    fn count_polled(&self, queues: &[KnownQueue]) -> u32 {
        let polled = queues.iter().filter(|known| known.queue.pool == Pool::Rx);
        polled
            .filter(|known| self.is_recent(known.last_used))
            .count() as u32
    }

    /// Ends what is open, where the epoch may have changed since the thread's last call.
    /// `is_continued` says whether that was a burst too.
    pub fn begin_slow_burst(&self, epoch: u64, is_continued: bool, request: Request) {
        let last_epoch = self.epoch.replace(epoch);
        if !is_continued || Epoch::has_restarted(last_epoch, epoch) {
            self.rounds.restart();
        } else if last_epoch != epoch {
            self.rounds
                .end_epoch(self.count_polled(&self.queues.borrow()) != 0);
        }
        // Its queue is not known yet, and this step includes our own way here.
        self.rounds.end_application(request, &Cell::new(u32::MAX));
        if last_epoch != epoch {
            self.epochs.update(|epochs| epochs + 1);
            self.cache.clear();
            (self.rounds.queues_polled).set(self.count_polled(&self.queues.borrow()).max(1));
        }
    }

    /// Tells the hook of its time so far.
    pub fn tell(&self) {
        let waits = self
            .waits_in_bursts
            .take()
            .then_some(HiddenInput::WaitingBurst);
        self.rounds.tell(waits.or(self.host.hidden_input.load()));
    }
}
