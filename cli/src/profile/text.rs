//! A profile as text: for each costly node, its top functions, or the tree of its calls.

use std::fmt::Write;

use perfmon_cli::recording::profile::{Frame, Group, Profile, Site, Sums, group};
use perfmon_plugin::internal::metrics::FEW_SAMPLES;
use perfmon_plugin::internal::report::stalls::BETWEEN;
use perfmon_plugin::internal::snapshot::samples::is_runtime;
use perfmon_plugin::internal::text::Align::{Left, Right};
use perfmon_plugin::internal::text::{Table, decimal, printable};

use super::tree::{Branch, Lines};

/// A node with less of the whole is only counted, and so is a function with less of its node's.
const LEAST_SHARE: f64 = 0.01;
const MOST_NODES: usize = 20;
const MOST_FUNCTIONS: usize = 8;
/// Of the inlined functions or the lines in one function.
const MOST_PARTS: usize = 5;
const MOST_CALLERS: usize = 3;
const MOST_BRANCHES: usize = 50;
const LONGEST_NAME: usize = 80;

/// What a node's table shows.
#[derive(Clone, Copy, clap::Args)]
pub struct Layout {
    /// Add source lines to the profile's functions and calls
    #[arg(long)]
    pub lines: bool,
    /// Show each function's cost with all that it calls, as a tree under its node
    #[arg(long, visible_alias = "callers")]
    pub tree: bool,
}

pub fn render(profile: &Profile, layout: Layout) -> String {
    let mut out = format!("{}\n", heading(profile));
    let (nodes, left_out) = costly_nodes(profile);
    for node in nodes {
        out.push('\n');
        out += &self::node(profile, node, layout);
    }
    out.push('\n');
    out.extend(
        left_out
            .into_iter()
            .chain(notes(profile))
            .map(|note| note + "\n"),
    );
    out.trim_end().to_owned() + "\n"
}

/// Those that get a table, and a sentence on the rest.
pub fn costly_nodes(profile: &Profile) -> (Vec<Option<&str>>, Option<String>) {
    let mut nodes = profile.nodes();
    let least = LEAST_SHARE * profile.weight();
    let is_costly = |node: &&Group<_>| node.sums.weight() >= least;
    let rest = nodes.split_off(nodes.iter().take_while(is_costly).take(MOST_NODES).count());
    let share = share(profile, rest.iter().map(|node| node.sums.weight()).sum());
    let left_out = (!rest.is_empty()).then(|| {
        format!(
            "Left out: {} more of the nodes, with {share}; --node shows any.",
            rest.len()
        )
    });
    (Vec::from_iter(nodes.iter().map(|node| node.key)), left_out)
}

/// What was sampled, and how precisely.
pub fn heading(profile: &Profile) -> String {
    let precision = match (profile.is_clock, profile.precision) {
        (true, _) => "by a timer",
        (_, 0) => "not precise: a sample may fall some instructions after its event",
        (_, 1) => "precise to a constant skid (:p)",
        (_, 2) => "precise (:pp)",
        _ => "precise (:ppp)",
    };
    let (event, samples, seconds) = (
        printable(&profile.event),
        profile.samples(),
        profile.seconds,
    );
    format!("{samples} samples of {event} in {seconds:.1} s, {precision}")
}

/// The doubts about it.
pub fn notes(profile: &Profile) -> Vec<String> {
    let mut notes: Vec<_> = profile
        .notes
        .iter()
        .map(|it| printable(it).into_owned())
        .collect();
    let (lost, throttled) = (profile.lost, profile.throttled);
    if lost > 0 {
        notes.push(format!(
            "Lost {lost} samples, since they were not collected in time. Costs are scaled up for them."
        ));
    }
    if throttled > 0 {
        notes.push(format!(
            "The kernel throttled the sampling {throttled} times, so costs may be too low: raise \
             kernel.perf_event_max_sample_rate."
        ));
    }
    notes.extend(match (profile.samples(), profile.all_samples) {
        (0, 0) => Some("Too few samples: none. No worker that was chosen ran, or the event did not happen or is not counted here."),
        (0, _) => Some("No node with samples matches."),
        (..300, _) => Some("Too few samples to trust a small share: raise --seconds."),
        _ => None,
    }.map(String::from));
    notes
}

fn percent(part: f64, whole: f64) -> String {
    decimal(100.0 * part / whole.max(f64::MIN_POSITIVE), 1) + "%"
}

fn share(profile: &Profile, weight: f64) -> String {
    let whole = if profile.is_clock {
        "samples"
    } else {
        "events"
    };
    format!("{} of the {whole}", percent(weight, profile.all_weight))
}

/// One node's heading and table.
pub fn node(profile: &Profile, node: Option<&str>, layout: Layout) -> String {
    let mut out = node_heading(profile, node) + "\n";
    let table = if layout.tree {
        tree_table(profile, node, layout.lines)
    } else {
        node_table(profile, node, layout.lines)
    };
    for line in &table.lines {
        let (function, figures) = line.split_last().unzip();
        for (figure, heading) in figures.unwrap_or_default().iter().zip(&table.lines[0]) {
            let _ = write!(
                out,
                "  {figure:>width$}",
                width = heading.chars().count().max(7)
            );
        }
        let _ = writeln!(out, "  {}", function.map_or("", String::as_str));
    }
    out
}

/// A generic function's name can fill several lines, and its middle says least.
fn shortened(name: &str) -> String {
    let letters = Vec::from_iter(name.chars());
    if letters.len() <= LONGEST_NAME {
        return name.into();
    }
    let ends = [
        &letters[..LONGEST_NAME / 2],
        &letters[letters.len() - LONGEST_NAME / 2..],
    ];
    ends.map(String::from_iter).join("…")
}

fn cost(profile: &Profile, node: Option<&str>, sums: Sums) -> String {
    profile
        .per_packet(node, sums)
        .map_or("-".into(), |cost| decimal(cost, 2))
}

/// A function is indented under its caller. `Self` leaves out those under it.
fn tree_table(profile: &Profile, node: Option<&str>, with_lines: bool) -> Table {
    fn list<'a>(branch: &'a Branch, least: f64, depth: usize, all: &mut Vec<(String, &'a Branch)>) {
        for (level, child) in branch.children(least) {
            let place = level
                .called_at
                .as_ref()
                .map_or(String::new(), |place| format!(", called at {place}"));
            all.push((
                " ".repeat(2 * depth) + &printable(&format!("{}{place}", shortened(&level.name))),
                child,
            ));
            list(child, least, depth + 1, all);
        }
    }
    let root = Branch::of_node(profile, node, Lines::all_if(with_lines));
    let mut branches = Vec::new();
    for share in [1.0, 2.0, 5.0, 10.0].map(|times| times * LEAST_SHARE) {
        branches.clear();
        list(&root, share * root.sums.weight(), 0, &mut branches);
        if branches.len() <= MOST_BRANCHES {
            break;
        }
    }
    let rows = branches
        .into_iter()
        .map(|(name, Branch { sums, own, .. })| {
            let [share, own] = [sums, own].map(|sums| percent(sums.weight(), root.sums.weight()));
            [
                share,
                cost(profile, node, *sums),
                own,
                sums.samples.to_string(),
                name,
            ]
        });
    let per_packet = format!("{}/Packet", printable(profile.unit()));
    let columns = [
        ("Share", Right),
        (&per_packet, Right),
        ("Self", Right),
        ("Samples", Right),
        ("Function", Left),
    ];
    Table::new(columns, rows, usize::MAX)
}

fn total_of(profile: &Profile, node: Option<&str>) -> Sums {
    let mut total = Sums::default();
    profile.sites_of(node).for_each(|site| total.add(site.sums));
    total
}

pub fn node_heading(profile: &Profile, node: Option<&str>) -> String {
    let total = total_of(profile, node);
    let (name, unit) = (
        printable(node.unwrap_or(BETWEEN)),
        printable(profile.unit()),
    );
    let mut out = format!("{name}: {}", share(profile, total.weight()));
    if let Some(cost) = profile.per_packet(node, total) {
        let _ = write!(out, ", {} {unit} a packet", decimal(cost, 2));
    }
    if total.samples < FEW_SAMPLES || (1..FEW_SAMPLES).contains(&total.busy_samples()) {
        out += " (too few samples)";
    }
    if total.empty_poll_samples > 0 {
        let share = percent(total.empty_poll_cost, total.weight());
        let place = if node.is_some() { "in" } else { "after" };
        let _ = write!(
            out,
            "; {share} of its samples are {place} empty polls, which cost no packet"
        );
    }
    out
}

/// A part of a function is indented under it, and so are its callers where they tell something.
pub fn node_table(profile: &Profile, node: Option<&str>, with_lines: bool) -> Table {
    let (total, mut rows) = (total_of(profile, node), Vec::new());
    let mut line = |sums: Sums, depth: usize, text: &str| {
        rows.push([
            percent(sums.weight(), total.weight()),
            cost(profile, node, sums),
            sums.samples.to_string(),
            "  ".repeat(depth) + &printable(text),
        ]);
    };
    let least = LEAST_SHARE * total.weight();
    let mut rest = Sums::default();
    for (rank, symbol) in group(profile.sites_of(node), |it| it.code.symbol())
        .iter()
        .enumerate()
    {
        if rank >= MOST_FUNCTIONS || rank >= 3 && symbol.sums.weight() < least {
            rest.add(symbol.sums);
            continue;
        }
        line(symbol.sums, 0, &symbol.key);
        let parts = group(symbol.sites.iter().copied(), |site| part(site, with_lines));
        let parts = parts.iter().filter(|it| it.sums.weight() >= least);
        let parts = parts.filter_map(|it| Some((it.sums, it.key.as_ref()?)));
        parts
            .take(MOST_PARTS)
            .for_each(|(sums, text)| line(sums, 1, text));
        let callers = group(symbol.sites.iter().copied(), |site| {
            profile
                .caller_of(site)
                .map(|frame| describe(frame, with_lines))
        });
        let callers = Vec::from_iter(
            callers
                .iter()
                .filter(|caller| caller.sums.weight() >= least),
        );
        if callers.len() > 1 || is_in_runtime(symbol.sites[0]) {
            for (sums, caller) in callers
                .iter()
                .filter_map(|caller| Some((caller.sums, caller.key.as_ref()?)))
                .take(MOST_CALLERS)
            {
                line(sums, 1, &format!("called from {caller}"));
            }
        }
    }
    if rest.samples > 0 {
        line(rest, 0, "(others)");
    }
    let per_packet = format!("{}/Packet", printable(profile.unit()));
    let columns = [
        ("Share", Right),
        (&per_packet, Right),
        ("Samples", Right),
        ("Function", Left),
    ];
    Table::new(columns, rows.into_iter(), usize::MAX)
}

fn is_in_runtime(site: &Site) -> bool {
    site.code.module.as_deref().is_some_and(is_runtime)
}

/// A caller, perhaps with the line of its call.
pub fn describe(caller: &Frame, with_line: bool) -> String {
    let place = caller.place().filter(|_| with_line);
    place.map_or(caller.function.clone(), |place| {
        format!("{} at {place}", caller.function)
    })
}

/// The inlined function or the line within a symbol, if either is to be shown.
fn part(site: &Site, with_lines: bool) -> Option<String> {
    let frame = site.code.own_frame()?;
    let inlined = (!std::ptr::eq(frame, &site.code.frames[0])).then_some(&frame.function);
    match (Frame::place(frame).filter(|_| with_lines), inlined) {
        (Some(place), Some(function)) => Some(format!("{place} in {function}")),
        (place, inlined) => place.or(inlined.map(|function| format!("{function} (inlined)"))),
    }
}

/// A sentence on where most of a node's calls' samples are. None if they are too few to say.
pub fn hottest_place(profile: &Profile, node: Option<&str>) -> Option<String> {
    let sites = profile.sites.iter();
    let sites = sites.filter(|site| node.is_none() || site.node.as_deref() == node);
    let functions = group(sites, |site| {
        let function = site.code.own_frame().map(|frame| frame.function.clone());
        (
            function.unwrap_or_else(|| site.code.symbol()),
            site.code.symbol(),
        )
    });
    let all: u64 = functions.iter().map(|it| it.sums.busy_samples()).sum();
    let Group {
        key: (function, symbol),
        sums,
        sites,
    } = functions.first().filter(|_| all >= 10)?;
    let cost: f64 = functions.iter().map(|it| it.sums.cost).sum();
    let (share, event) = ((100.0 * (sums.cost / cost)) as u32, &profile.event);
    let mut text = format!("{share}% of its {all} samples of {event} are in {function}");
    if function != symbol {
        text += &format!(", inlined in {symbol}");
    }
    let callers = group(sites.iter().copied(), |site| {
        profile.caller_of(site).map(|frame| describe(frame, true))
    });
    if let Some(caller) = callers
        .first()?
        .key
        .as_ref()
        .filter(|_| is_in_runtime(sites[0]))
    {
        let mostly = if callers.len() > 1 {
            "most of all "
        } else {
            ""
        };
        return Some(format!("{text}, called {mostly}from {caller}"));
    }
    let lines = group(sites.iter().copied(), |site| site.code.own_frame()?.place());
    let share_of = |caller: &Group<_>| 100.0 * caller.sums.cost / sums.cost;
    let caller = callers.first().filter(|_| {
        callers
            .get(1)
            .is_some_and(|second| share_of(second) >= 10.0)
    });
    let caller = caller.and_then(|caller| {
        Some(format!(
            "; {:.0}% of those are called from {}",
            share_of(caller),
            caller.key.as_ref()?
        ))
    });
    let text = match &lines.first()?.key {
        Some(place) => format!("{text}, most of all at {place}"),
        None => format!("{text}; `perfmon profile` says how to get its lines"),
    };
    Some(text + &caller.unwrap_or_default())
}
