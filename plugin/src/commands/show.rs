//! The commands that only look. They hold the state's lock just long enough to see what there is.

use std::fmt::Write;

use serde::Serialize;

use super::Session;
use crate::error::{Code, Error};
use crate::host::Host;
use crate::report::describe::{Describer, write_events};
use crate::report::{Format, Query, Report};
use crate::run::{Run, View};
use crate::snapshot::Snapshot;

/// What `look` makes of the run that this session sees: its own if it has borrowed the counters.
fn with_run<T>(
    session: &Session,
    look: impl FnOnce(&Run, &crate::host::State) -> T,
) -> Option<(T, Option<String>)> {
    let state = session.host.state();
    let (run, note) = match &state.lease {
        Some(lease) if lease.session != session.id => {
            let note = lease.was_running.then(|| format!("Paused: {lease}."));
            (&lease.set_aside, note)
        }
        _ => (&state.run, None),
    };
    Some((look(run.as_ref()?, &state), note))
}

fn view(session: &Session) -> Result<View, Error> {
    let seen = with_run(session, |run, state| run.view(&state.names));
    let (mut view, note) = seen.ok_or_else(|| Error::new(Code::State, "no bundle selected"))?;
    view.header.notes.extend(note);
    Ok(view)
}

pub(super) fn statistics(session: &Session, query: &Query) -> Result<String, Error> {
    let (header, instances) = view(session)?.read(query.verbose || query.format == Format::Json);
    Report::new(header, instances, query)?.render()
}

pub(super) fn snapshot(session: &Session) -> Result<String, Error> {
    let (header, instances) = view(session)?.read(true);
    to_json(&Snapshot::new(header, instances.collect()))
}

pub(super) fn to_json(value: &impl Serialize) -> Result<String, Error> {
    let json = serde_json::to_string(value).map(|json| json + "\n");
    json.map_err(|error| Error::new(Code::Internal, format!("cannot write JSON: {error}")))
}

pub(super) fn active_bundle(session: &Session) -> String {
    let Some(((setup, is_running), note)) =
        with_run(session, |run, _| (run.setup.clone(), run.is_running()))
    else {
        return "no bundle selected\n".into();
    };
    let library = session.host.library();
    let mut out = Describer::new(&library.registry, &setup.machine).heading(&setup.bundle);
    let state = note.unwrap_or(if is_running { "running" } else { "stopped" }.into());
    let _ = writeln!(out, "type: {}\nstate: {state}", setup.kind);
    if let Some(sampling) = setup.sampling {
        let _ = writeln!(out, "sampling: {sampling}");
    }
    for core in &setup.cores {
        write_events(&mut out, &core.proven.plan);
    }
    out
}

pub(super) fn bundle(
    host: &Host,
    name: Option<&str>,
    verbose: bool,
    json: bool,
) -> Result<String, Error> {
    let (library, machine) = (host.library(), host.machine());
    let describer = Describer::new(&library.registry, &machine);
    let bundles: Vec<_> = match name {
        Some(name) => vec![&**library.registry.find(name)?],
        None => library.registry.bundles().map(|bundle| &**bundle).collect(),
    };
    Ok(if json {
        describer.json(bundles.into_iter())
    } else if name.is_some() || verbose {
        let texts: Vec<_> = bundles
            .iter()
            .map(|b| describer.bundle(b, verbose))
            .collect();
        texts.join("\n")
    } else {
        describer.list()
    })
}

pub(super) fn source(host: &Host, name: Option<&str>, verbose: bool) -> Result<String, Error> {
    Describer::new(&host.library().registry, &host.machine()).sources(name, verbose)
}
