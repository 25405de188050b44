//! A watch's stalls as text: the worst and the latest, their sums, and each cause's remedy.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::snapshot::stalls::{Cause, Stall, Stalls, Sum, UNKNOWN_NODE, Watched};
use crate::text::Align::{Left, Right};
use crate::text::{Table, printable, some_of, wrap};

/// What stands for the node of what is in none.
pub const BETWEEN: &str = "(between nodes)";
/// So many of the worst are listed, and of the latest, and also the worst of each cause.
const LISTED: usize = 10;
const MOST_SUMS: usize = 20;
/// A lesser cause is mentioned if it has this much of a stall.
const NOTABLE_PERCENT: f64 = 20.0;

/// What to do about a cause.
pub fn remedy(cause: Cause) -> &'static str {
    match cause {
        Cause::PageFaults => {
            "Allocate and touch the memory at start-up, and lock it with mlockall. Keep mmap, madvise \
             and a growing heap off the packets' path, and turn NUMA balancing off."
        }
        Cause::Preempted => {
            "Give each worker a CPU of its own: pin it, and keep other tasks off that CPU with a cpuset \
             or isolcpus. A cgroup's CPU quota preempts too."
        }
        Cause::Slept => {
            "Move blocking calls, such as logging, file access and contended locks, to another thread."
        }
        Cause::Interrupt => {
            "Steer interrupts off the workers' CPUs with /proc/irq/N/smp_affinity or irqaffinity, and \
             stop their timer ticks with nohz_full."
        }
        Cause::Barrier => {
            "Keep that command or message off a dataplane that carries traffic, or make it ask for \
             less at a time. In VPP, read counters from the stats segment, which takes no barrier."
        }
        Cause::Unexplained => {
            "If they are in one node, its own code is slow or spins, and `perfmon profile --node NAME \
             --lines` shows that code. If they are anywhere, suspect the hypervisor, the firmware, or \
             interrupts that the host may not see."
        }
    }
}

/// A stall's cause, with all that is known of it.
pub fn explanation(stall: &Stall) -> String {
    let mut text = match (stall.cause, stall.faults) {
        (Cause::PageFaults, 1) => "1 page fault".into(),
        (Cause::PageFaults, count) if stall.is_incomplete => {
            format!("at least {count} page faults")
        }
        (Cause::PageFaults, count) => format!("{count} page faults"),
        (Cause::Unexplained, _) if !stall.is_over => "running".into(),
        (Cause::Unexplained, _) if stall.is_incomplete => "unexplained; records were lost".into(),
        (cause, _) => cause.name().to_owned(),
    };
    if !stall.is_over {
        text.insert_str(0, "stuck, ");
    }
    if stall.major_faults > 0 {
        text += &format!(" ({} major)", stall.major_faults);
    }
    match (stall.cause, &stall.by) {
        (Cause::Interrupt | Cause::Barrier, Some(name)) => text += &format!(": {name}"),
        (_, Some(task)) if task.starts_with("swapper/") => {
            text += " with its CPU left idle, by a cgroup's quota or a move to another CPU";
        }
        (_, Some(task)) => text += &format!(" by {task}"),
        _ => {}
    }
    text.extend(stall.mapping.iter().map(|name| format!(" in {name}")));
    text.extend(stall.code.iter().map(|code| match &code.place {
        Some(place) => format!(", at {place}"),
        None => {
            let file = code.module.path.rsplit('/').next().unwrap_or_default();
            format!(", at {file}+{:#x}", code.offset)
        }
    }));
    for (cause, part) in stall.parts.iter().filter(|it| *it.0 != stall.cause) {
        let percent = 100.0 * part / stall.microseconds;
        if percent >= NOTABLE_PERCENT {
            text += &format!("; {percent:.0}% of it {}", cause.name());
        }
    }
    match stall.other_workers {
        0 => text,
        1 => format!("{text}; with 1 other worker"),
        others => format!("{text}; with {others} other workers"),
    }
}

/// Its node, or the one that it followed.
pub fn place(stall: &Stall) -> String {
    match (&stall.node, stall.before.last()) {
        (Some(node), _) => node.to_string(),
        (None, _) if stall.cause == Cause::Barrier => BETWEEN.into(),
        (None, Some(before)) => format!("(after {})", before.node),
        (None, None) => BETWEEN.into(),
    }
}

/// One line on how many there were.
pub fn headline(stalls: &Stalls) -> String {
    let count = match stalls.total {
        0 => "No stall".into(),
        1 => "1 stall".into(),
        total => format!("{total} stalls"),
    };
    let state = if stalls.is_on {
        "; the watch is on"
    } else {
        ""
    };
    let (over, seconds) = (
        stalls.over.min(stalls.earlier_over.unwrap_or(u32::MAX)),
        stalls.seconds,
    );
    format!("{count} over {over} µs in {seconds:.1} s{state}")
}

/// The answer to `show perfmon stalls`.
pub fn render(stalls: &Stalls) -> String {
    let mut out = headline(stalls) + "\n";
    let [list, sums] = tables(stalls);
    if !list.is_empty() {
        out.push('\n');
        if list.left_out > 0 {
            out += &format!(
                "The worst and the latest, of {} that the JSON lists:\n",
                stalls.stalls.len()
            );
        }
        out += &list.text();
    }
    if !sums.is_empty() {
        out += &format!("\n{}", sums.text());
    }
    if sums.left_out > 0 {
        out += &format!("and {} more, which cost less\n", sums.left_out);
    }
    for paragraphs in [remedies(stalls), notes(stalls)] {
        out.extend((!paragraphs.is_empty()).then_some('\n'));
        (paragraphs.iter()).for_each(|text| wrap(&mut out, &printable(text), 0, 2));
    }
    out
}

/// The worst and the latest stalls, and the sums by cause and node.
pub fn tables(stalls: &Stalls) -> [Table; 2] {
    [list(&stalls.stalls), sum_table(&sums(stalls))].map(|table| table.without_unknown("Lost"))
}

fn sums(stalls: &Stalls) -> Vec<Sum> {
    Sum::merge(stalls.sums.iter().cloned(), |_| ())
}

/// One for each cause that it has, the costliest first.
pub fn remedies(stalls: &Stalls) -> Vec<String> {
    let mut seen = BTreeSet::new();
    let causes = sums(stalls)
        .into_iter()
        .map(|sum| sum.cause)
        .filter(|&cause| seen.insert(cause));
    Vec::from_iter(causes.map(|cause| format!("{}: {}", cause.name(), remedy(cause))))
}

fn or_dash(count: Option<impl ToString>) -> String {
    count.map_or("-".into(), |count| count.to_string())
}

fn list(stalls: &[Stall]) -> Table {
    let mut places: Vec<_> = (0..stalls.len()).collect();
    let older = stalls.len().saturating_sub(LISTED);
    places[..older].sort_by_key(|&place| Reverse(stalls[place].cost()));
    // The machine's stalls must not crowd out the only one that has a source line.
    let (mut rank, mut causes) = (0, BTreeSet::new());
    places.retain(|&place| {
        rank += 1;
        causes.insert(stalls[place].cause)
            || rank <= LISTED
            || place >= older
            || !stalls[place].is_over
    });
    places.sort_unstable();
    let lines = places.iter().map(|&place| &stalls[place]).map(|stall| {
        [
            stall.time.clone(),
            stall.worker.to_string(),
            self::place(stall),
            or_dash(stall.packets),
            format!("{:.1}", stall.microseconds),
            or_dash(stall.lost),
            explanation(stall),
        ]
    });
    let columns = [
        ("Time", Left),
        ("Worker", Left),
        ("Node", Left),
        ("Packets", Right),
        ("µs", Right),
        ("Lost", Right),
        ("Cause", Left),
    ];
    Table {
        left_out: stalls.len() - places.len(),
        ..Table::new(columns, lines, usize::MAX)
    }
}

fn sum_table(sums: &[Sum]) -> Table {
    let lines = sums.iter().map(|sum| {
        [
            sum.cause.name().into(),
            sum.node.as_deref().unwrap_or(BETWEEN).into(),
            sum.stalls.to_string(),
            format!("{:.1}", sum.microseconds),
            sum.longest.map_or("-".into(), |it| format!("{it:.1}")),
            or_dash(sum.lost),
        ]
    });
    let columns = [
        ("Cause", Left),
        ("Node", Left),
        ("Stalls", Right),
        ("Total µs", Right),
        ("Longest", Right),
        ("Lost", Right),
    ];
    Table::new(columns, lines, MOST_SUMS)
}

/// What stands under the tables.
pub fn notes(stalls: &Stalls) -> Vec<String> {
    let mut notes = Vec::new();
    let stuck = stalls.workers.iter().filter(|worker| worker.is_stuck);
    let stuck = some_of(stuck.map(|worker| &worker.worker));
    if !stuck.is_empty() {
        notes.push(format!("Stuck, and forwarding nothing: {stuck}."));
    }
    if (stalls.stalls.iter()).any(|stall| stall.node.as_deref() == Some(UNKNOWN_NODE)) {
        notes.push(format!(
            "The node `{UNKNOWN_NODE}` is not known: the worker was stuck before the watch began, or its calls \
             are so short that several were timed as one. A watch with `over` times each."
        ));
    }
    let together = (stalls.stalls.iter())
        .filter(|stall| stall.other_workers > 0 && stall.cause != Cause::Barrier);
    if let count @ 1.. = together.count() {
        notes.push(format!(
            "{count} stalls hit several workers at one moment. That points at something that they \
             share: a barrier, a lock, or the machine."
        ));
    }
    let unexamined = stalls.workers.iter().map(Watched::unexamined);
    if let count @ 1.. = unexamined.fold(0, u64::saturating_add) {
        notes.push(format!(
            "{count} stalls came too fast to be examined, and are only counted: raise the threshold."
        ));
    }
    let idle = stalls.workers.iter().filter(|it| it.idle_sleeps > 0);
    let idle = some_of(idle.map(|it| {
        let longest = (it.longest_idle_sleep).map(|it| format!(" (the longest {it:.0} µs)"));
        let longest = longest.unwrap_or_default();
        format!("{} of {}{longest}", it.idle_sleeps, it.worker)
    }));
    if !idle.is_empty() {
        notes.push(format!("Sleeps of idle workers are not stalls: {idle}."));
    }
    if stalls.workers.is_empty() {
        notes.push("No worker has attached.".into());
    }
    notes.extend(stalls.notes.iter().cloned());
    notes
}
