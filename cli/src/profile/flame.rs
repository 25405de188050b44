//! A profile as stacks with the node at the root: as text for other tools, or drawn in a page.

use std::fmt::{self, Write};

use perfmon_cli::recording::profile::{Profile, Sums, group};
use perfmon_plugin::internal::report::stalls::BETWEEN;
use perfmon_plugin::internal::text::{decimal, printable};

use super::text;
use super::tree::{self, Branch, CUT, Lines};
use crate::html::{self, Text};

/// A box with less of the whole is left out.
const LEAST_SHARE: f64 = 0.0002;

/// A line for each stack: its frames with `;` between them, and its samples of a clock, or else its
/// events.
pub fn folded(profile: &Profile, with_lines: bool) -> String {
    let stacks = group(&profile.sites, |site| {
        let levels = tree::levels(profile, site, Lines::all_if(with_lines)).into_iter();
        let frames = levels.flat_map(|level| level.called_at.into_iter().chain([level.name]));
        let frames = [site.node.as_deref().unwrap_or(BETWEEN).into()]
            .into_iter()
            .chain(frames);
        // The format has no way to escape its separator.
        Vec::from_iter(frames.map(|frame: String| printable(&frame).replace(';', ","))).join(";")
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
    out.push_str(
        "<section id=profile><h2>Each node's functions</h2>\n\
         <p id=search hidden><input type=search placeholder=Search aria-label=Search> \
         <button>Zoom out</button> <small>A click on a box zooms in.</small> <output></output></p>\n\
         <div class=flame>",
    );
    for node in profile
        .nodes()
        .iter()
        .take_while(|node| node.sums.weight() >= LEAST_SHARE * profile.all_weight)
    {
        let (graph, branch) = (
            Graph {
                profile,
                node: node.key,
            },
            Branch::of_node(profile, node.key, Lines::Last),
        );
        graph.write_box(
            out,
            node.key.unwrap_or(BETWEEN),
            &branch,
            profile.weight(),
            0,
        )?;
    }
    writeln!(out, "</div>\n<script>{}</script>", html::FLAME_SCRIPT)?;
    writeln!(out, "<p class=facts>{}</p>", Text(&text::heading(profile)))?;
    let (nodes, left_out) = text::costly_nodes(profile);
    for node in nodes {
        writeln!(out, "<h3>{}</h3>", Text(&text::node_heading(profile, node)))?;
        html::write_table(out, &text::node_table(profile, node, true))?;
    }
    html::write_notes(out, left_out.into_iter().chain(text::notes(profile)))?;
    out.write_str("</section>\n")
}

/// One node's part.
struct Graph<'a> {
    profile: &'a Profile,
    node: Option<&'a str>,
}

impl Graph<'_> {
    /// With those of its callees under it. `above` is the weight of its caller's.
    fn write_box(
        &self,
        out: &mut String,
        name: &str,
        branch: &Branch,
        above: f64,
        depth: usize,
    ) -> fmt::Result {
        let (profile, sums) = (self.profile, branch.sums);
        let cost = profile.per_packet(self.node, sums);
        let cost = cost.map(|cost| format!(", {} {} a packet", decimal(cost, 2), profile.unit()));
        let [width, share] =
            [above, profile.all_weight].map(|of| 100.0 * sums.weight() / of.max(f64::MIN_POSITIVE));
        // Rounding up could push the last box of a row into the next.
        let width = (1e3 * width).floor() / 1e3;
        let colour = match depth {
            0 => 0,
            _ if name == CUT => 7,
            _ => [4, 1][depth % 2],
        };
        write!(
            out,
            "<div style=\"width:{width:.3}%\" data-share={share:.3}><b class=c{colour} title=\"{0}: {1} samples, \
             {share:.1}%{2}\">{0}</b>",
            Text(name),
            sums.samples,
            Text(&cost.unwrap_or_default()),
        )?;
        for (level, child) in branch.children(LEAST_SHARE * profile.all_weight) {
            self.write_box(out, &level.name, child, sums.weight(), depth + 1)?;
        }
        out.write_str("</div>")
    }
}
