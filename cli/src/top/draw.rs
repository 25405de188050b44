//! The whole screen: a title, the table or the list of bundles, notes, and the keys.

use std::cmp::Ordering;

use perfmon_plugin::internal::metrics::{Capacity, MUCH_PREEMPTED, WorkerTime};
use perfmon_plugin::internal::report::drops::{headline, whereabouts};
use perfmon_plugin::internal::report::packet_rate;
use perfmon_plugin::internal::report::stalls::{explanation, place};
use perfmon_plugin::internal::text::printable;
use ratatui::prelude::*;
use ratatui::widgets::{List, Paragraph, TableState, Wrap};

use super::table;
use super::view::{Mode, View};

pub fn draw(frame: &mut Frame, view: &mut View) {
    let area = frame.area();
    let notes = notes(view);
    // Wrapping at words takes a little more than the text's own width.
    let room = usize::from(area.width).saturating_sub(10).max(1);
    let lines: usize = notes.iter().map(|note| note.width().div_ceil(room)).sum();
    let mut workers = workers(view, usize::from(area.height) / 5);
    workers.extend(losses(view).filter(|_| area.height >= 10));
    workers.extend(latest_stall(view).filter(|_| area.height >= 10));
    let [title, state, body, times, footer, help] = area.layout(&Layout::vertical([
        Constraint::Length(1),
        Constraint::Length(1),
        Constraint::Fill(1),
        Constraint::Length(workers.len() as u16),
        Constraint::Length(lines.min(usize::from(area.height) / 3) as u16),
        Constraint::Length(1),
    ]));
    let header = &view.report.header;
    let name = format!("perfmon top  {}", printable(&header.bundle));
    let about = format!(": {}", printable(&header.title));
    frame.render_widget(Line::from(vec![name.bold(), about.into()]), title);
    frame.render_widget(Paragraph::new(notes).wrap(Wrap { trim: true }), footer);
    frame.render_widget(keys(view), help);
    frame.render_widget(Paragraph::new(workers), times);

    if let Mode::Choosing(list) = &mut view.mode {
        let choices = view.choices.iter();
        let choices =
            choices.map(|(words, title)| printable(&format!("{words:28} {title}")).into_owned());
        let choices = List::new(choices)
            .highlight_symbol("> ")
            .highlight_style(Style::new().reversed());
        // Unlike a line, a bare string is drawn even where there is no row for it, and panics.
        frame.render_widget(Line::from("The bundles that run in this host"), state);
        return frame.render_stateful_widget(choices, body, list);
    }
    if let Mode::Functions(text) = &view.mode {
        return frame.render_widget(Paragraph::new(text.as_str()), body);
    }
    let (all, height) = (
        view.report.rows.len(),
        usize::from(body.height.saturating_sub(1)),
    );
    view.selected = view.selected.min(all.saturating_sub(1));
    let lowest = (view.selected + 1).saturating_sub(height.max(1));
    view.first_row = (view.first_row.clamp(lowest, view.selected)).min(all.saturating_sub(height));
    let shown = view.first_row..all.min(view.first_row + height);
    let rows = &view.report.rows[shown.clone()];
    let (table, hidden) = table::table(&view.report, rows, view.sort, body.width.into());
    let mut selection = TableState::new().with_selected(view.selected.checked_sub(shown.start));
    let table = table.row_highlight_style(Style::new().underlined());
    frame.render_stateful_widget(table, body, &mut selection);

    let workers = if view.is_merged { "merged" } else { "apart" };
    let mut facts = format!("Last {:.1} s, workers {workers}", header.seconds);
    if !view.filter.is_empty() {
        facts += &format!(", filter '{}'", printable(&view.filter));
    }
    if shown.len() < all {
        facts += &format!(", rows {} to {} of {all}", shown.start + 1, shown.end);
    }
    if hidden > 0 {
        facts += &format!(", {hidden} more columns with ← →");
    }
    frame.render_widget(Line::from(facts), state);
}

/// Where the time of the busiest workers goes, in at most `height` lines.
fn workers(view: &View, height: usize) -> Vec<Line<'static>> {
    let loads = view.report.loads();
    let mut times = Vec::from_iter(
        loads.filter(|(_, time, capacity)| time.is_some() || capacity.packets_per_second.is_some()),
    );
    let rank = |(_, _, capacity): &(_, _, &Capacity)| {
        (
            capacity.load_percent.or(capacity.busy_percent),
            capacity.packets_per_second,
        )
    };
    times.sort_by(|a, b| rank(b).partial_cmp(&rank(a)).unwrap_or(Ordering::Equal));
    let lines = times.iter().map(|&(worker, time, capacity)| {
        let facts = [
            capacity.packets_per_second.map(packet_rate),
            capacity.summary(),
            time.map(WorkerTime::summary),
        ];
        let facts = Vec::from_iter(facts.into_iter().flatten()).join("; ");
        let mut line = Line::from(format!("{}: {facts}", view.report.label(worker)));
        let preempted = time.and_then(WorkerTime::preempted_percent);
        if let Some(percent) = preempted.filter(|&percent| percent >= MUCH_PREEMPTED) {
            line.push_span(format!("; {percent:.0}% off the CPU").red());
        }
        line
    });
    let mut lines: Vec<_> = lines.take(height).collect();
    if let Some(last) = lines.last_mut().filter(|_| times.len() > height) {
        *last = format!("and {} less busy workers", times.len() - height + 1).into();
    }
    lines
}

fn losses(view: &View) -> Option<Line<'static>> {
    let losses = Some(&view.interval.losses).filter(|losses| !losses.is_empty())?;
    let mut text = headline(losses);
    let worst = losses.worst();
    text.extend(worst.map(|drop| format!(": {} {}", drop.lost(), whereabouts(drop))));
    let full = losses
        .queues
        .iter()
        .filter_map(|queue| Some((queue.full_percent?, &queue.name)));
    let fullest = full
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .filter(|(percent, _)| *percent >= 1.0);
    text.extend(
        fullest.map(|(percent, name)| format!("; {name} is full {percent:.0}% of the time")),
    );
    let text = printable(&text).into_owned();
    Some(if worst.is_some() {
        text.red().into()
    } else {
        text.into()
    })
}

fn latest_stall(view: &View) -> Option<Line<'static>> {
    let stalls = view.stalls.as_ref()?;
    let count = format!("Stalls over {} µs: {}", stalls.over, stalls.total);
    let Some(it) = stalls.stalls.last() else {
        return Some(count.into());
    };
    let time = it.time.split_once('T').map_or("", |(_, time)| time);
    let (length, node, why) = (it.microseconds, place(it), explanation(it));
    let lost = it
        .lost
        .filter(|&lost| lost > 0)
        .map_or(String::new(), |lost| format!("; {lost} packets lost"));
    let text = format!(
        "{count}. Latest: {length:.0} µs at {time} on {}, {node}: {why}{lost}",
        it.worker
    );
    Some(printable(&text).into_owned().yellow().into())
}

fn notes(view: &View) -> Vec<Line<'static>> {
    let line = |text: &str| Line::from(printable(text).into_owned());
    let complaint = view.complaint.as_deref().map(|text| line(text).red());
    let (mut notes, times) = (view.report.notes(), view.report.load_notes());
    // The workers' times and packets have lines of their own.
    notes.retain(|note| !times.contains(note));
    // The first only says how it was measured, so it is the one to lose for want of room.
    notes.rotate_left(1);
    let notes = notes.iter().map(|note| line(note).dim());
    (complaint
        .into_iter()
        .chain(table::legend(&view.report))
        .chain(notes))
    .collect()
}

fn keys(view: &View) -> Line<'static> {
    let (prompt, keys): (_, &[_]) = match view.mode {
        Mode::Watching => (
            String::new(),
            &[
                ("q", "quit"),
                ("← →", "sort"),
                ("/", "filter"),
                ("m", "merge"),
                ("b", "bundle"),
                ("w", "watch"),
                ("↑ ↓", "select"),
                ("Enter", "functions"),
            ],
        ),
        Mode::Functions(_) => (
            String::new(),
            &[("q", "quit"), ("t", "tree of calls"), ("Esc", "back")],
        ),
        Mode::Filtering => (
            format!("Filter: {}_  ", printable(&view.filter)),
            &[("Enter", "keep"), ("Esc", "clear")],
        ),
        Mode::Choosing(_) => (
            String::new(),
            &[("↑ ↓", "choose"), ("Enter", "start"), ("Esc", "back")],
        ),
    };
    let keys =
        (keys.iter()).flat_map(|&(key, what)| [key.bold().cyan(), format!(" {what}   ").into()]);
    [prompt.into()].into_iter().chain(keys).collect()
}
