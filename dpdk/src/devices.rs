//! The burst functions of ports, event devices and crypto devices. DPDK keeps each family's in a
//! table, and writes an entry anew as its device starts and stops.

use std::ffi::CStr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::bindings::{Pool, Stubs, replace};
use crate::eal::Eal;
use crate::layout::{
    CRYPTO_DEQUEUE, CRYPTO_ENQUEUE, CRYPTO_QUEUES, CRYPTO_SIZE, EVENT_PORTS, PORT_QUEUE_COUNT,
    PORT_SIZE, PORT_TX,
};
use crate::loader;
use crate::queue::{Device, Family};

const WORD: usize = size_of::<usize>();
/// An event device's ports have numbers of 8 bits, and a crypto device's queues of 16.
const MOST_EVENT_PORTS: usize = 255;
const MOST_CRYPTO_QUEUES: usize = 1 << 16;

/// One family's table.
struct Table {
    family: Family,
    address: usize,
    entry_size: usize,
    count: usize,
    functions: Vec<Function>,
    /// Where an entry has its array of queues: to receive, and to send.
    queues: [usize; 2],
    /// The longest that those are.
    max_queues: usize,
}

/// A burst function in each entry.
struct Function {
    pool: Pool,
    offset: usize,
    /// What a device that is not started has there.
    placeholder: usize,
}

/// The tables of the families that the program has the libraries for.
pub struct Devices(Vec<Table>);

impl Devices {
    /// The last two devices of each table must not have been started.
    pub fn find(eal: &Eal) -> Result<Self, String> {
        let changed = |what| format!("its {what} are not laid out as in DPDK {}", eal.name);
        let (release, mut tables) = (eal.release, Vec::new());
        let bursts = [
            (Pool::Rx, release.burst),
            (Pool::Tx, PORT_TX + release.burst),
        ];
        let queues = [release.queues, PORT_TX + release.queues];
        if let Some(table) = Table::find(Family::Port, c"rte_eth_fp_ops", PORT_SIZE, queues) {
            let table = table
                .with_functions(bursts)
                .and_then(Table::checked_as_ports);
            tables.push(table.ok_or_else(|| changed("ports"))?);
        }
        let Some(line) = eal.cache_line else {
            return Ok(Self(tables));
        };
        let (events, ports) = (release.events, [EVENT_PORTS; 2]);
        let size = events.size.next_multiple_of(line);
        if let Some(mut table) = Table::find(Family::Event, c"rte_event_fp_ops", size, ports) {
            table.max_queues = MOST_EVENT_PORTS;
            let enqueues = events.enqueues.iter().map(|&offset| (Pool::Tx, offset));
            let dequeues = events.dequeues.iter().map(|&offset| (Pool::Rx, offset));
            let table = table.with_functions(enqueues.chain(dequeues));
            tables.push(table.ok_or_else(|| changed("event devices"))?);
        }
        let (size, queues) = (CRYPTO_SIZE.next_multiple_of(line), [CRYPTO_QUEUES; 2]);
        if let Some(mut table) = Table::find(Family::Crypto, c"rte_crypto_fp_ops", size, queues) {
            table.max_queues = MOST_CRYPTO_QUEUES;
            let bursts = [(Pool::Tx, CRYPTO_ENQUEUE), (Pool::Rx, CRYPTO_DEQUEUE)];
            let table = table.with_functions(bursts);
            tables.push(table.ok_or_else(|| changed("crypto devices"))?);
        }
        Ok(Self(tables))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each device's burst functions, with the pointers to them.
    fn bursts(&self) -> impl Iterator<Item = (Device, &Function, &AtomicUsize)> {
        self.0.iter().flat_map(|table| {
            (0..table.count).flat_map(move |number| {
                let device = Device::new(table.family, number as u16);
                let functions = table.functions.iter();
                functions
                    .map(move |function| (device, function, table.word(number, function.offset)))
            })
        })
    }

    /// Gives each started device its stubs. Returns false if there are too few.
    pub fn wrap(&self, stubs: Stubs) -> bool {
        let mut has_enough = true;
        for (device, function, pointer) in self.bursts() {
            let address = pointer.load(Relaxed);
            if ![0, function.placeholder].contains(&address) && stubs.at(address).is_none() {
                let stub = stubs.bind(function.pool, device.key(), address);
                has_enough &= stub.is_some();
                replace(pointer, address, stub.unwrap_or(address));
            }
        }
        has_enough
    }

    pub fn unwrap(&self, stubs: Stubs) {
        for (_, _, pointer) in self.bursts() {
            let address = pointer.load(Relaxed);
            replace(pointer, address, stubs.behind(address));
        }
    }

    /// A number that changes when a device starts or stops.
    pub fn fingerprint(&self, stubs: Stubs) -> usize {
        let pointers = self.bursts().map(|(_, _, pointer)| pointer.load(Relaxed));
        (pointers.map(|address| stubs.behind(address))).fold(0, usize::wrapping_add)
    }

    /// Whether a device has this stub at this offset of its entry.
    pub fn has_at(&self, device: Device, offset: usize, stub: usize) -> bool {
        let table = self.table(device);
        table.is_some_and(|table| table.word(device.number.into(), offset).load(Relaxed) == stub)
    }

    /// The numbers of the ports that have been started.
    pub fn started_ports(&self) -> impl Iterator<Item = u16> {
        let ports = self.0.iter().filter(|table| table.family == Family::Port);
        ports.flat_map(|table| (0..table.count as u16).filter(|&port| table.is_started(port)))
    }

    pub fn is_started(&self, port: u16) -> bool {
        (self.table(Device::new(Family::Port, port))).is_some_and(|table| table.is_started(port))
    }

    /// The packets that wait in a port's receive queue, if its driver can say.
    ///
    /// # Safety
    /// The caller is about to receive on this queue. No other thread may ask.
    pub unsafe fn queue_depth(&self, device: Device, queue: usize) -> Option<u32> {
        let table = self
            .table(device)
            .filter(|table| table.family == Family::Port)?;
        let offset = table.functions[0].offset + PORT_QUEUE_COUNT;
        let function = table.word(device.number.into(), offset).load(Relaxed);
        // SAFETY: passed on from the caller. It is null or has this type, and an error is negative.
        unsafe {
            let count =
                std::mem::transmute::<usize, Option<unsafe extern "C" fn(usize) -> i32>>(function)?;
            count(queue).try_into().ok()
        }
    }

    fn table(&self, device: Device) -> Option<&Table> {
        self.0.iter().find(|table| table.family == device.family)
    }

    /// The number of the queue that a burst function was given.
    ///
    /// # Safety
    /// The caller is in a burst on this device, so that its array of queues is there.
    pub unsafe fn queue_number(&self, device: Device, pool: Pool, queue: usize) -> Option<u16> {
        let table = self.table(device)?;
        let offset = table.queues[usize::from(pool == Pool::Tx)];
        let queues = table.word(device.number.into(), offset).load(Relaxed);
        let queues = std::ptr::with_exposed_provenance::<AtomicUsize>(queues);
        if queues.is_null() {
            return None;
        }
        // SAFETY: a port and an event device have room for the most queues that any may have. A
        // crypto device has only its own, but the burst took this one from there.
        let is_it = |&number: &usize| unsafe { &*queues.add(number) }.load(Relaxed) == queue;
        (0..table.max_queues)
            .find(is_it)
            .map(|number| number as u16)
    }
}

impl Table {
    /// With no entries if its size is not a whole number of them.
    fn find(family: Family, name: &CStr, entry_size: usize, queues: [usize; 2]) -> Option<Self> {
        let table = loader::symbol(name)?;
        let size = loader::size_of_symbol(table).filter(|size| size % entry_size == 0);
        Some(Self {
            family,
            address: table.as_ptr().expose_provenance(),
            entry_size,
            count: size.unwrap_or(0) / entry_size,
            functions: Vec::new(),
            queues,
            max_queues: 0,
        })
    }

    /// Stopped devices all have the same placeholder for a function. An event device has none
    /// until it is first configured.
    fn with_functions(mut self, places: impl IntoIterator<Item = (Pool, usize)>) -> Option<Self> {
        let last = self.count.checked_sub(1)?;
        for (pool, offset) in places {
            let [placeholder, other] =
                [last, last.saturating_sub(1)].map(|entry| self.word(entry, offset).load(Relaxed));
            let is_plausible = match self.family {
                Family::Event => placeholder == 0 || loader::is_loaded(placeholder),
                _ => loader::is_loaded(placeholder),
            };
            if placeholder != other || !is_plausible {
                return None;
            }
            self.functions.push(Function {
                pool,
                offset,
                placeholder,
            });
        }
        Some(self)
    }

    /// A stopped port has two placeholders, and one array of queues and one of callbacks for both.
    fn checked_as_ports(mut self) -> Option<Self> {
        let shared = |port, after: usize| {
            let [rx, tx] =
                (self.queues).map(|offset| self.word(port, offset + after).load(Relaxed));
            (rx == tx && loader::is_loaded(rx)).then_some(rx)
        };
        if self.functions[0].placeholder == self.functions[1].placeholder {
            return None;
        }
        let last = self.count - 1;
        let (last_queues, _) = (shared(last, 0)?, shared(last, WORD)?);
        // The stopped ports' arrays follow each other.
        self.max_queues = match last {
            0 => 1024,
            _ => last_queues.checked_sub(shared(last - 1, 0)?)? / WORD,
        };
        (1..=1 << 16).contains(&self.max_queues).then_some(self)
    }

    fn is_started(&self, number: u16) -> bool {
        let first = &self.functions[0];
        ![0, first.placeholder].contains(&self.word(number.into(), first.offset).load(Relaxed))
    }

    fn word(&self, entry: usize, offset: usize) -> &AtomicUsize {
        assert!(entry < self.count && offset < self.entry_size);
        // SAFETY: it is an aligned word of the table, which is static.
        unsafe {
            &*std::ptr::with_exposed_provenance(self.address + entry * self.entry_size + offset)
        }
    }
}
