//! A profile as stacks with the node at the root: as text for other tools, or drawn in a page.

use std::fmt::{self, Write};

use perfmon_cli::recording::profile::{Profile, Site, Sums, group};
use perfmon_plugin::internal::text::{decimal, printable};

use super::text::{self, BETWEEN};
use crate::html::{self, Text};

/// A narrower box could not be seen.
const LEAST_SHARE: f64 = 0.001;
const MOST_DEPTH: usize = 40;

/// The node, the symbol, each inlined function, and perhaps the line.
fn stack(site: &Site, with_lines: bool) -> Vec<String> {
    let (node, frames) = (site.node.as_deref().unwrap_or(BETWEEN), &site.code.frames);
    let inlined = frames.iter().skip(1).map(|frame| frame.function.clone());
    let line = frames
        .last()
        .filter(|_| with_lines)
        .and_then(|it| it.place());
    ([node.into(), site.code.symbol()]
        .into_iter()
        .chain(inlined)
        .chain(line))
    .collect()
}

/// A line for each stack: its frames with `;` between them, and its samples of a clock, or else its
/// events.
pub fn folded(profile: &Profile, with_lines: bool) -> String {
    let stacks = group(&profile.sites, |site| {
        let frames = stack(site, with_lines).into_iter();
        // The format has no way to escape its separator.
        let frames: Vec<_> = frames.map(|it| printable(&it).replace(';', ",")).collect();
        frames.join(";")
    });
    let count = |sums: Sums| match profile.is_clock {
        true => sums.samples,
        false => sums.weight().ceil() as u64,
    };
    (stacks
        .iter()
        .map(|it| format!("{} {}\n", it.key, count(it.sums))))
    .collect()
}

pub fn page(profile: &Profile) -> Result<String, fmt::Error> {
    let mut out = html::head(&format!("profile of {}", profile.event));
    out.push_str("<h1>perfmon profile</h1>\n");
    write_section(&mut out, profile)?;
    Ok(out + "</html>\n")
}

/// The graph, with the table of each costly node under it.
pub fn write_section(out: &mut String, profile: &Profile) -> fmt::Result {
    out.push_str("<section id=profile><h2>Each node's functions</h2>\n<div class=flame>");
    let stacks: Vec<_> = profile
        .sites
        .iter()
        .map(|site| (stack(site, true), site))
        .collect();
    write_boxes(out, profile, stacks.iter().collect(), 0)?;
    writeln!(
        out,
        "</div>\n<p class=facts>{}</p>",
        Text(&text::heading(profile))
    )?;
    let (nodes, left_out) = text::costly_nodes(profile);
    for node in nodes {
        writeln!(out, "<h3>{}</h3>", Text(&text::node_heading(profile, node)))?;
        html::write_table(out, &text::node_table(profile, node, true))?;
    }
    html::write_notes(out, left_out.into_iter().chain(text::notes(profile)))?;
    out.write_str("</section>\n")
}

/// A box for each frame at this depth, with those of its callees under it.
fn write_boxes(
    out: &mut String,
    profile: &Profile,
    mut stacks: Vec<&(Vec<String>, &Site)>,
    depth: usize,
) -> fmt::Result {
    let whole: f64 = stacks.iter().map(|it| it.1.sums.weight()).sum();
    let all = profile.all_weight.max(f64::MIN_POSITIVE);
    stacks.retain(|(frames, _)| depth < frames.len().min(MOST_DEPTH));
    stacks.sort_by(|a, b| a.0[depth].cmp(&b.0[depth]));
    let boxes = stacks
        .chunk_by(|a, b| a.0[depth] == b.0[depth])
        .map(|stacks| {
            let mut sums = Sums::default();
            stacks.iter().for_each(|it| sums.add(it.1.sums));
            (sums, stacks)
        });
    let mut boxes: Vec<_> = boxes
        .filter(|it| it.0.weight() >= LEAST_SHARE * all)
        .collect();
    boxes.sort_by(|a, b| b.0.weight().total_cmp(&a.0.weight()));
    for (sums, stacks) in boxes {
        let ((frames, site), samples) = (stacks[0], sums.samples);
        let cost = profile.per_packet(site.node.as_deref(), sums);
        let cost = cost.map(|it| format!(", {} {} a packet", decimal(it, 2), profile.unit()));
        let (name, cost) = (Text(&frames[depth]), cost.unwrap_or_default());
        let [width, share] = [whole, all].map(|of| 100.0 * sums.weight() / of);
        // Rounding up could push the last box of a row into the next.
        let width = (1e3 * width).floor() / 1e3;
        write!(
            out,
            "<div style=\"width:{width:.3}%\"><b class=c{} title=\"{name}: {samples} samples, \
             {share:.1}%{}\">{name}</b>",
            [0, 1, 4][if depth == 0 { 0 } else { 1 + (depth - 1) % 2 }],
            Text(&cost),
        )?;
        write_boxes(out, profile, stacks.to_vec(), depth + 1)?;
        out.push_str("</div>");
    }
    Ok(())
}
