//! Statistics as JSON. Fields may be added; none is ever renamed or removed.

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::layout::Layout;
use super::{Report, Row};
use crate::bundle::Kind;
use crate::error::Error;
use crate::memory::Answer;
use crate::metrics::{Capacity, WorkerTime};
use crate::snapshot::{Drops, Instance, Sampling};

const FORMAT: u32 = 1;

/// Writes a sequence or an object straight from an iterator, in its order, with no copy between.
struct Sequence<F>(F);
struct Object<F>(F);

impl<F: Fn() -> I, I: Iterator<Item: Serialize>> Serialize for Sequence<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0())
    }
}

impl<F, I, K, V> Serialize for Object<F>
where
    F: Fn() -> I,
    I: Iterator<Item = (K, V)>,
    K: Serialize,
    V: Serialize,
{
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0())
    }
}

#[derive(Serialize)]
struct Document<'a, Columns, Instances> {
    format: u32,
    bundle: &'a str,
    #[serde(rename = "type")]
    kind: Kind,
    columns: Columns,
    cpu: Value,
    groups: Option<usize>,
    instances: Instances,
    kernel: bool,
    notes: &'a [String],
    raw: bool,
    read_method: &'a str,
    running: bool,
    sampling: Option<Sampling>,
    seconds: f64,
    title: &'a str,
    /// Last, so that the rows can follow its opening bracket.
    rows: [(); 0],
}

pub(super) struct Json;

impl Layout for Json {
    fn row(&mut self, report: &Report, row: &Row, out: &mut Answer) -> Result<(), Error> {
        out.push_json(&JsonRow(report, row))?;
        out.push(",")
    }

    fn finish(&self, report: &Report, notes: &[String], out: &mut Answer) -> Result<(), Error> {
        let rows_end = out.len().saturating_sub(",".len());
        out.truncate(rows_end);
        out.open_json_list(&document(report, notes))?;
        out.move_to_front(rows_end);
        out.close_json_list()
    }
}

fn document<'a>(report: &'a Report, notes: &'a [String]) -> impl Serialize + 'a {
    let header = &report.header;
    let columns = || {
        report.columns.iter().map(|column| {
            json!({
                "name": column.name,
                "header": column.header,
                "unit": column.unit,
                "formula": column.formula,
                "parent": column.parent,
            })
        })
    };
    let instances = move || report.loads().map(|load| json_instance(report, load));
    Document {
        format: FORMAT,
        bundle: &header.bundle,
        kind: header.kind,
        columns: Sequence(columns),
        cpu: json!({"id": header.cpu_id, "name": header.cpu_name}),
        groups: header.plans.iter().map(|plan| plan.groups.len()).max(),
        instances: Sequence(instances),
        kernel: header.includes_kernel,
        notes,
        raw: report.query.raw,
        read_method: &header.read_method,
        running: header.is_running,
        sampling: header.sampling,
        seconds: header.seconds,
        title: &header.title,
        rows: [],
    }
}

fn json_instance(
    report: &Report,
    (instance, time, capacity): (&Instance, Option<&WorkerTime>, &Capacity),
) -> Value {
    let core = report.header.plans[instance.plan].core.to_string();
    let mut object = json!({
        "name": instance.name,
        "index": instance.index,
        "core": instance.problem.is_none().then_some(core),
        "seconds": instance.seconds,
        "place": instance.place,
        "overhead_percent": report.overhead_percent(instance),
        "sampling_percent": report.sampling_percent(instance),
        "misuse": instance.misuse,
        "problem": instance.problem,
    });
    if instance.is_worker {
        object["packets_per_second"] = json!(capacity.packets_per_second);
    }
    if !instance.queues.is_empty() {
        let queues = instance.queues.iter().map(|queue| {
            json!({
                "name": queue.name,
                "role": queue.role,
                "threads": queue.threads,
                "packets": queue.packets,
                "full_percent": queue.full_percent(),
            })
        });
        object["queues"] = queues.collect();
    }
    if let Some(time) = time {
        object["load_percent"] = json!(capacity.load_percent);
        object["capacity"] = json!(capacity.capacity);
        object["capacity_range"] = json!(capacity.capacity_range);
        object["in_calls_percent"] = json!(time.in_calls_percent());
        object["time_reason"] = json!(time.shares().busy.err());
        let names = ["busy_percent", "empty_poll_percent", "between_percent"];
        for (at, name) in names.into_iter().enumerate() {
            object[name] = json!(time.percentages().map(|shares| shares[at]));
        }
        object["time_is_rough"] = json!(time.is_rough());
        object["preempted_percent"] = json!(time.preempted_percent());
        let longest = time.longest_empty_poll.as_ref();
        object["longest_empty_poll"] =
            json!(longest.map(|(seconds, node)| json!({"node": node, "ns": 1e9 * seconds})));
    }
    object
}

struct JsonRow<'a>(&'a Report, &'a Row);

impl Serialize for JsonRow<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeMap;
        let Self(report, row) = *self;
        let instance = &report.instances[row.instance];
        let names = || report.columns.iter().map(|column| &column.name);
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("instance", &instance.name)?;
        if let Some(index) = instance.index {
            map.serialize_entry("index", &index)?;
        }
        if report.header.plans.len() > 1 && instance.problem.is_none() {
            map.serialize_entry("core", &report.header.plans[instance.plan].core.to_string())?;
        }
        if let Some(node) = &row.node {
            map.serialize_entry("node", node)?;
        }
        if let Some(device) = report.device(row) {
            map.serialize_entry("device", device)?;
        }
        map.serialize_entry("calls", &instance.is_worker.then_some(row.calls))?;
        map.serialize_entry("packets", &instance.is_worker.then_some(row.packets))?;
        map.serialize_entry(
            "empty_polls",
            &instance.is_worker.then_some(row.empty_polls),
        )?;
        if row.node.is_some() {
            map.serialize_entry("measured", &row.measured)?;
            map.serialize_entry("dropped", &row.drops.total())?;
            if row.drops != Drops::default() {
                map.serialize_entry("drops", &row.drops)?;
            }
        }
        let values = || names().zip((0..).map(|column| row.value(column)));
        map.serialize_entry("metrics", &Object(values))?;
        if let Some(detail) = &row.detail {
            let events = || report.event_names(instance);
            map.serialize_entry("coverage", &Object(|| names().zip(&detail.coverage)))?;
            map.serialize_entry(
                "error_bounds",
                &Object(|| names().zip(&detail.error_bounds)),
            )?;
            map.serialize_entry("counts", &Object(|| events().zip(&detail.totals)))?;
            if row.node.is_some() && row.empty_polls > 0 {
                let counts = Object(|| events().zip(&detail.empty_poll_counts));
                map.serialize_entry("empty_poll_counts", &counts)?;
                map.serialize_entry("empty_poll_ns", &detail.empty_poll_seconds.map(|s| s * 1e9))?;
            }
        }
        let by_column = || {
            row.remarks
                .chunk_by(|a, b| a.0 == b.0)
                .map(|all| (all[0].0, all))
        };
        let name = |column: usize| &report.columns[column].name;
        let reasons = || {
            let missing = by_column().filter(|&(column, _)| row.value(column).is_none());
            missing.map(|(column, all)| (name(column), all[0].1.text()))
        };
        let flags = || {
            let shown = by_column().filter(|&(column, _)| row.value(column).is_some());
            shown.map(|(column, all)| (name(column), Sequence(|| all.iter().map(|r| r.1.key()))))
        };
        map.serialize_entry("reasons", &Object(reasons))?;
        map.serialize_entry("flags", &Object(flags))?;
        map.serialize_entry("warnings", &row.warnings)?;
        map.end()
    }
}
