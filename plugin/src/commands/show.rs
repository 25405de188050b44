//! The answers of the commands that only look. No lock is held while they are made.

use serde::Serialize;

use crate::bundle::Kind;
use crate::catalog::Library;
use crate::controller::{Caller, Controller};
use crate::error::{Code, Error};
use crate::machine::Machine;
use crate::memory::{Answer, Reservation, Size};
use crate::metrics::Evaluator;
use crate::report::capacity::Capacities;
use crate::report::describe::Describer;
use crate::report::{Format, Query, Report};
use crate::run::{View, downcast};
use crate::snapshot::{Brevity, Header, Instance, Node, Snapshot};
use crate::sources::counting::{Counting, Totals};
use crate::sources::drops::Drops;
use crate::sources::profile::Profile;
use crate::sources::watch::{Selection, Watch};

fn totals(view: View) -> Result<Totals, Error> {
    let Some(counting) = downcast::<Counting>(&view.source) else {
        let name = view.source.name();
        let message = format!("no bundle selected: this connection's run is a {name}");
        return Err(Error::new(Code::State, message));
    };
    Ok(counting.totals(view))
}

pub(super) fn statistics(view: View, query: &Query) -> Result<String, Error> {
    let memory = Reservation::advising("ask for less with `node`, `worker` or `top`");
    let totals = totals(view)?;
    let (workers, nodes) = totals.size();
    let with_places = query.verbose || query.format == Format::Json;
    let (header, instances) = read(totals, Brevity::default(), with_places, &memory);
    let most_rows = match header.kind {
        Kind::Node => workers * nodes,
        _ => usize::MAX,
    };
    Report::stream(header, instances, most_rows, query, &memory)
}

pub(super) fn snapshot(view: View, brevity: Brevity, is_packed: bool) -> Result<String, Error> {
    let memory = Reservation::default();
    let losses = downcast::<Counting>(&view.source).map(|counting| counting.drops.read());
    let (header, instances) = read(totals(view)?, brevity, true, &memory);
    let instances = instances.map(|instance| {
        let mut instance = instance?;
        // Packed nodes are far smaller than the room that `read` leaves beside them.
        if is_packed {
            instance.pack();
        }
        Ok(instance)
    });
    let mut snapshot = Snapshot::new(header, Vec::new());
    snapshot.losses = losses.unwrap_or_default();
    Answer::new(&memory).json_list(&snapshot, instances)
}

pub(super) fn capacity(view: View, json: bool) -> Result<String, Error> {
    let memory = Reservation::default();
    let brevity = Brevity {
        sums_replicates: true,
        omits_histograms: false,
    };
    let (header, workers) = read(totals(view)?, brevity, false, &memory);
    if !header.reads_clock {
        let message =
            "this run does not time the nodes: start `runtime`, or a node bundle with `sizes`";
        return Err(Error::new(Code::State, message));
    }
    let evaluators = header
        .plans
        .iter()
        .map(|plan| Evaluator::within(&memory, &header, plan, false));
    let evaluators = evaluators.collect::<Result<Vec<_>, _>>()?;
    let mut capacities = Capacities::new(&header);
    for worker in workers {
        capacities.add(&header, &evaluators, &worker?);
    }
    match json {
        true => to_json(&capacities.finish()),
        false => Ok(capacities.render()),
    }
}

pub(super) fn samples(view: View) -> Result<String, Error> {
    let Some(profile) = downcast::<Profile>(&view.source) else {
        let message = "no profile runs on this connection: give `perfmon sample EVENT` first";
        return Err(Error::new(Code::State, message));
    };
    let memory = Reservation::default();
    let mut answer = Answer::new(&memory);
    answer.push_json(&profile.samples(view, &memory)?)?;
    answer.finish()
}

pub(super) fn stalls(from: &Controller, selection: Selection, json: bool) -> Result<String, Error> {
    let Some((watch, view)) = from.shared_view::<Watch>() else {
        let message = "no watch is on: `perfmon watch stalls` starts one";
        return Err(Error::new(Code::State, message));
    };
    let memory = Reservation::advising("ask for fewer with `last`");
    let (stalls, mut answer) = (watch.read(&view, selection, &memory)?, Answer::new(&memory));
    match json {
        true => answer.push_json(&stalls).and_then(|()| answer.push("\n"))?,
        false => answer.push(crate::report::stalls::render(&stalls))?,
    }
    answer.finish()
}

/// Those of the caller's run. If the host has none, those of the watch.
pub(super) fn drops(from: &Controller, caller: &Caller, json: bool) -> Result<String, Error> {
    let of_run = from
        .view(caller)
        .ok()
        .and_then(|view| match downcast::<Counting>(&view.source) {
            Some(counting) => Some(counting.drops.read_afresh()),
            None => downcast::<Drops>(&view.source).map(|drops| drops.read_afresh()),
        });
    let of_watch = || Some(from.shared_view::<Watch>()?.0.drops.read_afresh());
    let Some(losses) = (if caller.has_own_run {
        of_run
    } else {
        of_run.or_else(of_watch)
    }) else {
        let message = "no bundle selected: drops are counted during any bundle or watch, such as \
                       `perfmon start bundle runtime`";
        return Err(Error::new(Code::State, message));
    };
    match json {
        true => to_json(&losses),
        false => Ok(crate::report::drops::render(&losses)),
    }
}

/// Reads a worker's totals only once there is memory for them.
fn read(
    totals: Totals,
    brevity: Brevity,
    with_places: bool,
    memory: &Reservation,
) -> (Header, impl Iterator<Item = Result<Instance, Error>>) {
    let (header, mut instances) = totals.clone().read(brevity, with_places);
    let nodes = header.plans.iter().map(|plan| Node::largest_size(plan));
    // Its past and its present may each have all the nodes.
    let mut worker = nodes.fold(Size::default(), Size::max) * totals.size().1 * 2;
    if !memory.has_plenty_for(worker) {
        worker = totals.largest_worker();
    }
    let next = move || match instances.size_hint() {
        (_, Some(0)) => None,
        _ => memory.take(worker).map(|()| instances.next()).transpose(),
    };
    (header, std::iter::from_fn(next))
}

pub(super) fn to_json(value: &impl Serialize) -> Result<String, Error> {
    let json = serde_json::to_string(value).map(|json| json + "\n");
    json.map_err(|error| Error::new(Code::Internal, format!("cannot write JSON: {error}")))
}

pub(super) fn bundle(
    library: &Library,
    machine: &Machine,
    name: Option<&str>,
    verbose: bool,
    json: bool,
) -> Result<String, Error> {
    let describer = Describer::new(library, machine);
    match json {
        true => describer.json(name),
        false if name.is_some() || verbose => describer.in_full(name, verbose),
        false => describer.list(),
    }
}

pub(super) fn source(
    library: &Library,
    machine: &Machine,
    name: Option<&str>,
    verbose: bool,
) -> Result<String, Error> {
    Describer::new(library, machine).sources(name, verbose)
}
