//! One worker's part in a run.

use std::sync::Arc;
use std::time::Instant;

use super::Setup;
use super::stopwatch::Stopwatch;
use super::view::{Pending, place_of};
use crate::bundle::Kind;
use crate::counters::{Failure, Totals};
use crate::error::{Code, Error};
use crate::host::{Names, Seat};
use crate::probe::{Assignment, Calibration, Rotation, Sheet};
use crate::snapshot::Instance;
use crate::sys::perf::Target;

pub(super) struct Member {
    /// Who it is, and the totals from before it last detached.
    pub past: Arc<Instance>,
    /// Its thread, while it is attached.
    pub tid: Option<i32>,
    pub seat: Option<u64>,
    pub watch: Stopwatch,
    pub problem: Option<String>,
    calibration: Arc<Calibration>,
    /// The last is in use. When nodes outgrow one it stays as it is, and a larger one follows.
    sheets: Vec<Arc<Sheet>>,
    rotation: Option<Arc<Rotation>>,
    totals: Totals,
}

impl Member {
    pub fn new(seat: &Seat, setup: &Setup, core: usize) -> Self {
        Self {
            past: Arc::new(Instance {
                name: seat.name.clone(),
                index: Some(seat.index),
                is_worker: true,
                plan: core,
                ..Instance::default()
            }),
            tid: None,
            seat: None,
            watch: Stopwatch::default(),
            problem: None,
            calibration: Calibration::new(&setup.cores[core].layout).into(),
            sheets: Vec::new(),
            rotation: None,
            totals: Totals::default(),
        }
    }

    /// Opens and enables its groups on its thread.
    pub fn open(&mut self, setup: &Setup, tid: i32) -> Result<(), Failure> {
        let core = &setup.cores[self.past.plan];
        let (plan, encoder) = (&core.proven.plan, setup.encoder(core));
        if setup.kind == Kind::System || plan.groups.is_empty() {
            return Ok(());
        }
        let groups = plan
            .groups
            .iter()
            .zip(&core.proven.user_read)
            .map(|(members, &user_read)| {
                let device = encoder.devices(&plan.events[members[0]]).first().copied();
                encoder.open(plan, members, device, Target::Thread(tid), user_read)
            });
        let groups = groups.collect::<Result<Vec<_>, _>>()?;
        if setup.kind == Kind::Node {
            self.rotation = Some(Rotation::start(groups)?.into());
            return Ok(());
        }
        for (index, group) in groups.into_iter().enumerate() {
            self.totals.add(group, index, 0);
        }
        self.totals.enable().inspect_err(|_| self.totals.discard())
    }

    /// A sheet with room for this many nodes and some more.
    pub fn new_sheet(&self, setup: &Setup, nodes: usize) -> Result<Arc<Sheet>, Error> {
        let outgrown = self
            .sheets
            .last()
            .map_or(0, |sheet| sheet.capacity as usize);
        let capacity = if nodes > outgrown {
            (nodes + nodes / 8 + 64).max(2 * outgrown)
        } else {
            outgrown.max(64)
        };
        let layout = setup.cores[self.past.plan].layout.clone();
        let capacity = capacity.min(crate::MAX_NODES) as u32;
        let sheet = Sheet::new(layout, self.calibration.clone(), capacity).map_err(|error| {
            let message = format!("cannot map the totals of {nodes} nodes for a worker: {error}");
            Error::new(Code::Limit, message)
        })?;
        Ok(sheet.into())
    }

    /// Returns whether that took a new sheet, which the worker must then be told of.
    pub fn make_room(&mut self, setup: &Setup, nodes: usize) -> Result<bool, Error> {
        let is_short = self
            .sheets
            .last()
            .is_none_or(|sheet| (sheet.capacity as usize) < nodes);
        if is_short {
            self.sheets.push(self.new_sheet(setup, nodes)?);
        }
        Ok(is_short)
    }

    /// Sets the worker to measuring into its last sheet.
    pub fn assign(&self, setup: &Setup, seat: &mut Seat, names: &Names) {
        let Some(sheet) = self.sheets.last() else {
            return;
        };
        let plan = &setup.cores[self.past.plan].proven.plan;
        let has_counters = setup.kind != Kind::System && !plan.groups.is_empty();
        let lacks_groups = has_counters && setup.kind == Kind::Node && self.rotation.is_none();
        seat.post.assign(Assignment {
            sheet: sheet.clone(),
            rotation: self.rotation.clone(),
            sampling: setup
                .sampling
                .filter(|_| !lacks_groups && !sheet.layout.widths.is_empty()),
            has_counters,
            may_go_fast: setup.may_go_fast(),
            node_count: names.count.clone(),
            ticks_per_second: crate::clock::ticks_per_second(),
        });
    }

    /// Frees its counters, and keeps its totals.
    pub fn close(&mut self, now: Instant) {
        self.watch.stop(now);
        if let Some(rotation) = self.rotation.take() {
            rotation.halt();
        }
        self.totals.close();
    }

    pub fn clear(&mut self, sheet: Option<Arc<Sheet>>, now: Instant) {
        let past = &self.past;
        self.past = Arc::new(Instance {
            name: past.name.clone(),
            index: past.index,
            is_worker: true,
            plan: past.plan,
            ..Instance::default()
        });
        self.sheets = sheet.into_iter().collect();
        self.totals.clear();
        self.watch.zero(now);
    }

    /// Keeps just the totals of a worker that detaches.
    pub fn depart(&mut self, setup: &Setup, names: &Names) {
        let now = Instant::now();
        self.close(now);
        let mut past = self.pending(now).read(&names.list);
        past.place = self.tid.and_then(|tid| place_of(tid, &setup.machine));
        self.clear(None, now);
        (self.past, self.tid, self.seat) = (past.into(), None, None);
    }

    pub fn pending(&self, now: Instant) -> Pending {
        Pending {
            past: self.past.clone(),
            present: Instance {
                seconds: self.watch.elapsed(now).as_secs_f64(),
                problem: self.problem.clone(),
                readings: self.totals.readings(),
                ..Instance::default()
            },
            sheets: self.sheets.clone(),
            tid: self.tid,
        }
    }
}
