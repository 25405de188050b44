//! Profiles in pprof's format, with each sample's node and worker as labels.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use flate2::{Compression, GzBuilder};
use perfmon_cli::recording::Destination;
use perfmon_cli::recording::profile::{Call, Frame, Profile, Site};
use perfmon_plugin::internal::report::stalls::BETWEEN;
use perfmon_plugin::internal::text::printable;
use prost::Message;

use super::text;
use super::tree::CUT;

/// In gzip's header, after its ten fixed bytes. It tells one of these files from any other.
const COMMENT: &str = "perfmon profile";

// The fields of pprof's messages that are needed here, under its own names. A text is a place in
// `string_table`.

#[derive(Message)]
struct Pprof {
    #[prost(message, repeated, tag = 1)]
    sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = 2)]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = 3)]
    mapping: Vec<Mapping>,
    #[prost(message, repeated, tag = 4)]
    location: Vec<Location>,
    #[prost(message, repeated, tag = 5)]
    function: Vec<Function>,
    #[prost(string, repeated, tag = 6)]
    string_table: Vec<String>,
    #[prost(int64, tag = 9)]
    time_nanos: i64,
    #[prost(int64, tag = 10)]
    duration_nanos: i64,
    #[prost(message, optional, tag = 11)]
    period_type: Option<ValueType>,
    #[prost(int64, tag = 12)]
    period: i64,
    #[prost(int64, repeated, tag = 13)]
    comment: Vec<i64>,
}

#[derive(Clone, PartialEq, Message)]
struct ValueType {
    #[prost(int64, tag = 1)]
    r#type: i64,
    #[prost(int64, tag = 2)]
    unit: i64,
}

#[derive(Clone, PartialEq, Message)]
struct Sample {
    #[prost(uint64, repeated, tag = 1)]
    location_id: Vec<u64>,
    #[prost(int64, repeated, tag = 2)]
    value: Vec<i64>,
    #[prost(message, repeated, tag = 3)]
    label: Vec<Label>,
}

#[derive(Clone, PartialEq, Message)]
struct Label {
    #[prost(int64, tag = 1)]
    key: i64,
    #[prost(int64, tag = 2)]
    str: i64,
}

#[derive(Clone, PartialEq, Message)]
struct Mapping {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(bool, tag = 7)]
    has_functions: bool,
}

#[derive(Clone, PartialEq, Message)]
struct Location {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(uint64, tag = 2)]
    mapping_id: u64,
    #[prost(message, repeated, tag = 4)]
    line: Vec<Line>,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
struct Line {
    #[prost(uint64, tag = 1)]
    function_id: u64,
    #[prost(int64, tag = 2)]
    line: i64,
}

#[derive(Clone, PartialEq, Message)]
struct Function {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(int64, tag = 2)]
    name: i64,
    #[prost(int64, tag = 4)]
    filename: i64,
}

/// An earlier one can be made again, so it needs no protection.
pub fn destination(path: &Path, may_replace: bool) -> Result<Destination> {
    Destination::replacing_its_like(path, &pack(&[])?[..10 + COMMENT.len()], may_replace)
}

fn pack(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut packed = GzBuilder::new()
        .comment(COMMENT)
        .write(Vec::new(), Compression::default());
    packed.write_all(bytes)?;
    packed.finish()
}

/// Puts profiles of one event together.
pub struct Encoder {
    out: Pprof,
    texts: HashMap<String, i64>,
    functions: HashMap<(i64, i64), u64>,
    locations: HashMap<Vec<Line>, u64>,
}

/// `began` is in microseconds since 1970.
pub fn encode(profile: &Profile, began: u64) -> io::Result<Vec<u8>> {
    let mut encoder = Encoder::new(profile, began);
    encoder.add(profile, None);
    encoder.finish()
}

impl Encoder {
    /// For profiles like this one.
    pub fn new(profile: &Profile, began: u64) -> Self {
        let out = Pprof {
            // With it, pprof looks for no binary.
            mapping: vec![Mapping {
                id: 1,
                has_functions: true,
            }],
            time_nanos: began.saturating_mul(1000) as i64,
            duration_nanos: (1e9 * profile.seconds) as i64,
            period: (profile.weight() / profile.samples().max(1) as f64)
                .round()
                .max(1.0) as i64,
            ..Pprof::default()
        };
        let mut encoder = Self {
            out,
            texts: HashMap::new(),
            functions: HashMap::new(),
            locations: HashMap::new(),
        };
        encoder.text("");
        let weight = if profile.is_clock {
            ["cpu", "nanoseconds"]
        } else {
            [&profile.event, "count"]
        };
        let types = [["samples", "count"], weight].map(|[name, unit]| ValueType {
            r#type: encoder.text(name),
            unit: encoder.text(unit),
        });
        encoder.out.period_type = Some(types[1].clone());
        encoder.out.sample_type = types.into();
        encoder
    }

    fn text(&mut self, text: &str) -> i64 {
        let table = &mut self.out.string_table;
        *self
            .texts
            .entry(printable(text).into())
            .or_insert_with_key(|text| {
                table.push(text.clone());
                table.len() as i64 - 1
            })
    }

    /// `host` is a further label.
    pub fn add(&mut self, profile: &Profile, host: Option<&str>) {
        for site in &profile.sites {
            let location_id = self.stack(profile, site);
            let mut parts =
                Vec::from_iter(site.workers.iter().map(|&(worker, samples, weight)| {
                    (Some(&*profile.workers[worker as usize]), samples, weight)
                }));
            // An older recording does not tell workers apart.
            if parts.is_empty() {
                parts.push((None, site.sums.samples, site.sums.weight()));
            }
            for (worker, samples, weight) in parts {
                let labels = [
                    ("node", Some(site.node.as_deref().unwrap_or(BETWEEN))),
                    ("worker", worker),
                    ("host", host),
                ];
                let labels = labels.into_iter().filter_map(|(key, text)| {
                    Some(Label {
                        str: self.text(text?),
                        key: self.text(key),
                    })
                });
                let sample = Sample {
                    label: labels.collect(),
                    location_id: location_id.clone(),
                    value: vec![samples as i64, weight.round() as i64],
                };
                self.out.sample.push(sample);
            }
        }
        text::notes(profile)
            .iter()
            .for_each(|note| self.comment(note));
    }

    pub fn comment(&mut self, text: &str) {
        let text = self.text(text);
        self.out.comment.push(text);
    }

    /// From the innermost on. A location has a function and those inlined in it.
    fn stack(&mut self, profile: &Profile, site: &Site) -> Vec<u64> {
        let cut = Call {
            frame: Frame {
                function: CUT.into(),
                ..Frame::default()
            },
            is_inlined: false,
            is_runtime: false,
        };
        let calls = Vec::from_iter(
            site.is_cut
                .then_some(&cut)
                .into_iter()
                .chain(profile.stack_of(site)),
        );
        let mut stack = Vec::new();
        for calls in calls.chunk_by(|_, next| next.is_inlined).rev() {
            let named = calls
                .iter()
                .rev()
                .filter(|call| !call.frame.function.is_empty());
            let lines = Vec::from_iter(named.map(|call| self.line(&call.frame)));
            if lines.is_empty() {
                continue;
            }
            let all = &mut self.out.location;
            stack.push(*self.locations.entry(lines).or_insert_with_key(|line| {
                all.push(Location {
                    id: all.len() as u64 + 1,
                    mapping_id: 1,
                    line: line.clone(),
                });
                all.len() as u64
            }));
        }
        stack
    }

    fn line(&mut self, frame: &Frame) -> Line {
        let (name, filename) = (
            self.text(&frame.function),
            self.text(frame.path.as_deref().unwrap_or_default()),
        );
        let all = &mut self.out.function;
        let function_id = *self.functions.entry((name, filename)).or_insert_with(|| {
            all.push(Function {
                id: all.len() as u64 + 1,
                name,
                filename,
            });
            all.len() as u64
        });
        Line {
            function_id,
            line: frame.line.unwrap_or(0).into(),
        }
    }

    pub fn finish(self) -> io::Result<Vec<u8>> {
        pack(&self.out.encode_to_vec())
    }
}
