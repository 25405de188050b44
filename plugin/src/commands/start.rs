//! The commands that start a source: each plans it, tries it, and hands it to the controller.

use std::sync::Arc;

use crate::bundle::Kind;
use crate::catalog::leaves_out_guests;
use crate::controller::{Caller, Controller};
use crate::error::{Code, Error};
use crate::memory::Reservation;
use crate::report::describe::Describer;
use crate::run::View;
use crate::snapshot::stalls::USUAL_THRESHOLD;
use crate::sources::RunPlan;
use crate::sources::counting::{Counting, Start, Subject};
use crate::sources::drops::Drops;
use crate::sources::profile::{Choice, Profile};
use crate::sources::watch::{Settings, Watch};
use crate::text::printable;

/// The answer says which columns it will lack.
pub(super) fn counting(
    controller: &Arc<Controller>,
    caller: &Caller,
    start: &Start,
) -> Result<String, Error> {
    let mut launch = controller.prepare_launch(caller)?;
    let (library, memory) = (
        controller.library(),
        Reservation::advising("start a smaller bundle"),
    );
    let bundle = match &start.subject {
        Subject::Bundle(name) => library.find(name, &controller.machine(), &memory)?,
        Subject::Events(list) if start.kind == Some(Kind::System) && leaves_out_guests(list) => {
            let message = "`type system` always counts KVM guests too: leave out the modifier 'H'";
            return Err(Error::new(Code::Unsupported, message));
        }
        Subject::Events(list) => library.events(list, &controller.machine(), &memory)?,
    };
    let (kind, registry) = (start.kind_for(&bundle), &library.built_in);
    let machine = controller.machine_for(kind);
    let started = RunPlan::new(&bundle, kind, &machine, registry).and_then(|plan| {
        launch.make_way(plan.is_exclusive(), plan.needs_the_core())?;
        let counting = Counting::new(&bundle, start, plan, registry, controller.workers(), || {
            Drops::start(&controller.facts, &controller.services)
        })?;
        let gaps = counting.setup.gaps();
        launch.start(Arc::new(counting), start.duration)?;
        Ok(gaps)
    });
    drop(launch);
    started.map_err(|error| {
        let mut message = format!("cannot start {}: {error}", printable(&bundle.name));
        if matches!(error.code(), Code::Unsupported | Code::Permission) {
            message += &format!("\n{}", Describer::new(&library, &machine).runnable());
        }
        error.reworded(message)
    })
}

pub(super) fn drops(controller: &Arc<Controller>, caller: &Caller) -> Result<(), Error> {
    if !caller.has_own_run {
        let message = "this run ends with its connection: give `perfmon observe NAME` first";
        return Err(Error::new(Code::State, message));
    }
    let mut launch = controller.prepare_launch(caller)?;
    let drops = Drops::start(&controller.facts, &controller.services)?;
    launch.start(Arc::new(drops), None)
}

/// The answer explains any default that is not the usual one.
pub(super) fn profile(
    controller: &Arc<Controller>,
    caller: &Caller,
    event: Option<&str>,
    rate: Option<u32>,
    stack: Option<u32>,
) -> Result<String, Error> {
    if !caller.has_own_run {
        let message = "a profile ends with its connection: give `perfmon observe NAME` first";
        return Err(Error::new(Code::State, message));
    }
    let mut launch = controller.prepare_launch(caller)?;
    let choice = Choice::new(
        event,
        rate,
        stack,
        controller.workers(),
        &controller.running_sources(),
    )?;
    let (library, machine) = (controller.library(), controller.machine());
    let mut start = |event| {
        let events = library.events(event, &machine, &Reservation::default())?;
        let started =
            RunPlan::new(&events, Kind::Node, &machine, &library.built_in).and_then(|plan| {
                launch.make_way(false, plan.needs_the_core())?;
                launch.start(Profile::start(plan, &choice, &controller.services)?, None)
            });
        started.map_err(|error| {
            error
                .clone()
                .reworded(format!("cannot start profile: {error}"))
        })
    };
    start(choice.event).or_else(|error| start(choice.fallback.ok_or(error)?))?;
    Ok(choice.remarks)
}

/// The answer says if others keep a watch on that is not as it was asked for.
pub(super) fn watch(
    controller: &Arc<Controller>,
    caller: &Caller,
    over: Option<u32>,
    is_light: bool,
) -> Result<String, Error> {
    let fits = |Watch { settings, .. }: &Watch| {
        let has_threshold = over.is_none_or(|over| over == settings.over && !settings.is_relative);
        has_threshold && (is_light || !settings.is_light)
    };
    let owner = Arc::downgrade(controller);
    let names = move || {
        owner
            .upgrade()
            .map(|owner| owner.node_names())
            .unwrap_or_default()
    };
    let settings = Settings {
        over: over.unwrap_or(USUAL_THRESHOLD),
        is_relative: over.is_none(),
        is_light,
    };
    let make = |earlier: Option<(Arc<Watch>, View)>| {
        let (workers, machine) = (controller.workers(), controller.machine());
        let (facts, services) = (&controller.facts, &controller.services);
        let watch = Watch::start(settings, workers, machine, facts, services, names)?;
        if let Some((earlier, view)) = earlier {
            watch.go_on_from(&earlier, &view);
        }
        Ok(watch)
    };
    let (watch, is_fitting) = (controller.share(caller, fits, make)).map_err(|error| {
        error
            .clone()
            .reworded(format!("cannot watch for stalls: {error}"))
    })?;
    if is_fitting {
        return Ok(String::new());
    }
    let Settings { over, is_light, .. } = watch.settings;
    let kind = if is_light { "light watch" } else { "watch" };
    Ok(format!(
        "a {kind} for stalls over {over} µs is on already\n"
    ))
}
