//! A profile as JSON. Fields may be added; none is ever renamed or removed.

use perfmon_cli::recording::profile::{Profile, Site, file_name, group};
use serde_json::{Value, json};

use super::text;
use super::tree::{self, Lines};

pub fn document(profile: &Profile) -> Value {
    let rows = group(&profile.sites, |site: &Site| {
        let (code, inner) = (&site.code, site.code.frames.last());
        let line = inner.map(|it| (&it.function, &it.path, it.line));
        let symbol = code.frames.first().map(|it| &it.function);
        (&site.node, line, symbol, &code.module, code.offset)
    });
    let rows = rows.into_iter().map(|row| {
        let (node, line, symbol, module, offset) = row.key;
        let (path, sums) = (line.and_then(|it| it.1.as_deref()), row.sums);
        let per_packet = profile.per_packet(node.as_deref(), sums);
        json!({
            "node": node,
            "function": line.map(|it| it.0),
            "symbol": symbol,
            "file": path.map(file_name),
            "line": line.and_then(|it| it.2),
            "path": path,
            "module": module,
            "offset": offset,
            "samples": sums.samples,
            "empty_poll_samples": sums.empty_poll_samples,
            "percent": 100.0 * sums.weight() / profile.all_weight,
            "per_packet": per_packet,
            "error_bound": per_packet.map(|it| 1.96 * it * sums.variance.sqrt() / sums.cost),
        })
    });
    let stacks = group(&profile.sites, |site| {
        let levels = tree::levels(profile, site, Lines::None)
            .into_iter()
            .skip(site.is_cut.into());
        (
            &site.node,
            Vec::from_iter(levels.map(|level| level.name)),
            site.is_cut,
        )
    });
    let stacks = stacks.into_iter().map(|stack| {
        let (node, functions, is_cut) = stack.key;
        json!({
            "node": node,
            "functions": functions,
            "is_cut": is_cut,
            "samples": stack.sums.samples,
            "percent": 100.0 * stack.sums.weight() / profile.all_weight,
            "per_packet": profile.per_packet(node.as_deref(), stack.sums),
        })
    });
    json!({
        "format": 1,
        "event": profile.event,
        "precision": profile.precision,
        "seconds": profile.seconds,
        "samples": profile.samples(),
        "lost": profile.lost,
        "throttled": profile.throttled,
        "packets": profile.packets,
        "notes": text::notes(profile),
        "rows": rows.collect::<Vec<_>>(),
        "stacks": stacks.collect::<Vec<_>>(),
    })
}
