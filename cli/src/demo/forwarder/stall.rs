//! Stalls that are planted on purpose, one for each cause.

use std::hint::black_box;
use std::os::fd::OwnedFd;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use memmap2::MmapMut;
use perfmon_plugin::internal::snapshot::stalls::Cause;
use rustix::event::epoll;
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

const PERIOD: Duration = Duration::from_millis(500);
const LENGTH: Duration = Duration::from_micros(300);
const FRESH_PAGES: usize = 400;
const PAGE: usize = 4096;
/// A timer's interrupt visits each pair of an epoll instance and a descriptor that waits for it.
const EPOLLS: usize = 64;
const DESCRIPTORS: usize = 256;

/// One worker's.
pub(super) struct Staller {
    next: Instant,
    method: Method,
}

enum Method {
    Fault,
    /// Wakes a thread on the worker's CPU, which answers when it has done.
    Preempt(Sender<()>, Receiver<()>),
    Sleep,
    /// A timer, and those that wait for it.
    Interrupt(OwnedFd, #[expect(dead_code)] Vec<OwnedFd>),
    Spin,
}

impl Staller {
    /// For the worker's own thread, once that is pinned.
    pub fn new(cause: Cause) -> Result<Self> {
        let method = match cause {
            Cause::PageFaults => Method::Fault,
            Cause::Preempted => start_rival().context("cannot start a thread")?,
            Cause::Slept => Method::Sleep,
            Cause::Interrupt => slow_timer().context("cannot make a timer")?,
            Cause::Unexplained => Method::Spin,
            Cause::Barrier => bail!("the demo has no barrier"),
        };
        let next = Instant::now() + PERIOD;
        Ok(Self { next, method })
    }

    pub fn stall_if_due(&mut self) {
        if Instant::now() < self.next {
            return;
        }
        match &self.method {
            Method::Fault => touch_fresh_pages(),
            Method::Preempt(wake, done) => {
                let _ = wake.send(());
                while done.try_recv() == Err(TryRecvError::Empty) {
                    thread::yield_now();
                }
            }
            Method::Sleep => thread::sleep(LENGTH),
            Method::Interrupt(timer, _) => {
                let [it_interval, it_value] =
                    [0, 5000].map(|tv_nsec| Timespec { tv_sec: 0, tv_nsec });
                let once = Itimerspec {
                    it_interval,
                    it_value,
                };
                let _ = rustix::time::timerfd_settime(timer, TimerfdTimerFlags::empty(), &once);
                spin_for(LENGTH / 6);
            }
            Method::Spin => spin_for(LENGTH),
        }
        self.next = Instant::now() + PERIOD;
    }
}

#[inline(never)]
fn touch_fresh_pages() {
    if let Ok(mut pages) = MmapMut::map_anon(FRESH_PAGES * PAGE) {
        pages.chunks_mut(PAGE).for_each(|page| page[0] = 1);
        black_box(&pages[..]);
    }
}

#[inline(never)]
fn spin_for(time: Duration) {
    let began = Instant::now();
    while began.elapsed() < time {}
}

/// A new thread has its maker's CPUs.
fn start_rival() -> std::io::Result<Method> {
    let ((wake, woken), (finish, done)) = (mpsc::channel(), mpsc::channel());
    thread::Builder::new().name("rival".into()).spawn(move || {
        for () in woken {
            spin_for(LENGTH);
            let _ = finish.send(());
        }
    })?;
    Ok(Method::Preempt(wake, done))
}

fn slow_timer() -> std::io::Result<Method> {
    let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
    let epolls = (0..EPOLLS).map(|_| epoll::create(epoll::CreateFlags::CLOEXEC));
    let epolls = epolls.collect::<Result<Vec<_>, _>>()?;
    // They go on waiting after these copies are closed, since the timer itself stays open.
    let copies = (0..DESCRIPTORS).map(|_| timer.try_clone());
    for copy in &copies.collect::<Result<Vec<_>, _>>()? {
        for epoll in &epolls {
            epoll::add(
                epoll,
                copy,
                epoll::EventData::new_u64(0),
                epoll::EventFlags::IN,
            )?;
        }
    }
    Ok(Method::Interrupt(timer, epolls))
}
