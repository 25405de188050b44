//! A host's drops and queues as text.

use std::collections::BTreeMap;

use crate::snapshot::drops::{DropCount, Losses, QueueLoad};
use crate::text::Align::{Left, Right};
use crate::text::{Table, decimal, printable, some_of, wrap};

const MOST_ROWS: usize = 30;

/// One line on how many were lost.
pub fn headline(losses: &Losses) -> String {
    let seconds = losses.seconds;
    let Some(lost) = losses.lost else {
        return format!("No loss was counted in {seconds:.1} s, but not every loss can be");
    };
    let at_least = if losses.uncounted.is_empty() {
        ""
    } else {
        "At least "
    };
    match lost {
        0 => format!("No packet lost in {seconds:.1} s"),
        1 => format!("{at_least}1 packet lost in {seconds:.1} s"),
        _ => format!("{at_least}{lost} packets lost in {seconds:.1} s"),
    }
}

/// Where and why, as in `refused at tx-p1q0 (send queue full)`.
pub fn whereabouts(drop: &DropCount) -> String {
    format!("{} at {} ({})", drop.kind.name(), drop.place, drop.reason)
}

/// The answer to `show perfmon drops`.
pub fn render(losses: &Losses) -> String {
    let mut out = headline(losses) + "\n";
    for table in tables(losses).iter().filter(|table| !table.is_empty()) {
        out += &format!("\n{}", table.text());
        if table.left_out > 0 {
            out += &format!("and {} more, which the JSON lists\n", table.left_out);
        }
    }
    let notes = notes(losses);
    if !notes.is_empty() {
        out.push('\n');
    }
    for note in notes {
        wrap(&mut out, &printable(&note), 0, 2);
    }
    out
}

/// The drops, and the queues.
pub fn tables(losses: &Losses) -> [Table; 2] {
    [drop_table(losses), queue_table(&losses.queues)]
}

fn drop_table(losses: &Losses) -> Table {
    let columns = [
        ("Kind", Left),
        ("Place", Left),
        ("Packets", Right),
        ("Lost", Right),
        ("Lost/s", Right),
        ("Reason", Left),
    ];
    let lines = losses.drops.iter().map(|drop| {
        [
            drop.kind.name().into(),
            drop.place.to_string(),
            drop.packets.to_string(),
            drop.lost().to_string(),
            decimal(drop.lost() as f64 / losses.seconds.max(1e-3), 0),
            drop.reason.to_string(),
        ]
    });
    Table::new(columns, lines, MOST_ROWS)
}

/// The fullest first.
fn queue_table(queues: &[QueueLoad]) -> Table {
    let mut queues = Vec::from_iter(queues);
    let fullness = |queue: &QueueLoad| {
        let highest = queue
            .size
            .map_or(0.0, |size| queue.highest as f64 / size as f64);
        queue.full_percent.unwrap_or(0.0) + highest
    };
    queues.sort_by(|a, b| fullness(b).total_cmp(&fullness(a)));
    let or_dash = |text: Option<String>| text.filter(|text| !text.is_empty()).unwrap_or("-".into());
    let columns = [
        ("Queue", Left),
        ("Size", Right),
        ("Highest", Right),
        ("% Full", Right),
        ("Packets", Right),
        ("Producers", Left),
        ("Consumers", Left),
    ];
    let lines = queues.iter().map(|queue| {
        [
            format!(
                "{}{}",
                queue.name,
                if queue.is_pool { " (pool)" } else { "" }
            ),
            or_dash(queue.size.map(|size| size.to_string())),
            queue.highest.to_string(),
            or_dash(queue.full_percent.map(|percent| decimal(percent, 1))),
            or_dash(queue.packets.map(|packets| packets.to_string())),
            or_dash(Some(some_of(&queue.producers))),
            or_dash(Some(some_of(&queue.consumers))),
        ]
    });
    Table::new(columns, lines, MOST_ROWS)
}

/// A sentence for each reason why some loss is not counted.
pub fn blind_spots(losses: &Losses) -> Vec<String> {
    let mut places = BTreeMap::<_, Vec<_>>::new();
    for uncounted in &losses.uncounted {
        places
            .entry(&uncounted.reason)
            .or_default()
            .push(&uncounted.place);
    }
    let sentences = places
        .into_iter()
        .map(|(reason, places)| format!("Not counted at {}: {reason}.", some_of(places)));
    sentences.collect()
}

/// What stands under the tables.
pub fn notes(losses: &Losses) -> Vec<String> {
    let mut notes = blind_spots(losses);
    if !losses.has_counters && notes.is_empty() {
        notes
            .push("The host has no counter of drops: `perfmon_drop_register` gives it one.".into());
    }
    if losses.drops.iter().any(|drop| drop.retried > 0) {
        notes.push(
            "Packets that are not lost were tried again, and count once for each try.".into(),
        );
    }
    notes.extend(losses.notes.iter().cloned());
    notes
}
