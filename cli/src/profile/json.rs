//! A profile as JSON. Fields may be added; none is ever renamed or removed.

use perfmon_cli::recording::profile::{Profile, Site, file_name, group};
use serde_json::{Value, json};

use super::text;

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
    })
}
