//! What the user has chosen to see, and what each key changes.

use std::sync::Arc;

use anyhow::Result;
use perfmon_plugin::bundle::Kind;
use perfmon_plugin::internal::report::{Query, Report, Row};
use perfmon_plugin::internal::snapshot::Snapshot;
use perfmon_plugin::internal::snapshot::stalls::Stalls;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::widgets::ListState;

use super::terminal::CTRL_C;
use perfmon_plugin::internal::BundleInfo;

const PAGE: usize = 10;

/// What a key asks of the host or of the program.
pub enum Request {
    Quit,
    ToggleWatch,
    /// The words after `perfmon start bundle`.
    Start(String),
    /// The functions of a node, on one worker or all.
    Open(Arc<str>, Option<String>),
}

pub enum Mode {
    Watching,
    Filtering,
    Choosing(ListState),
    /// The text of a node's functions.
    Functions(String),
}

pub struct View {
    /// The last interval, filtered and sorted.
    pub report: Report,
    /// The words that start each bundle that runs here, and its title.
    pub choices: Vec<(String, String)>,
    pub mode: Mode,
    pub filter: String,
    pub is_merged: bool,
    /// Whether a node's functions are shown under their callers.
    pub shows_tree: bool,
    /// The column that orders the rows.
    pub sort: usize,
    pub first_row: usize,
    /// The place of the row that Enter opens.
    pub selected: usize,
    /// Why the last choice failed; shown until the next key.
    pub complaint: Option<String>,
    /// Whether this program keeps the watch on.
    pub wants_watch: bool,
    /// With the latest stall, while any watch is on.
    pub stalls: Option<Stalls>,
    pub interval: Snapshot,
}

impl View {
    pub fn new(bundles: &[BundleInfo], interval: Snapshot) -> Result<Self> {
        let bundles = bundles.iter().filter(|bundle| bundle.unavailable.is_none());
        let choices = bundles.flat_map(
            |BundleInfo {
                 name, title, types, ..
             }| {
                let for_nodes = types.iter().skip(1).find(|&&kind| kind == Kind::Node);
                let for_nodes =
                    for_nodes.map(|_| (format!("{name} type node"), "for each node".into()));
                [(name.clone(), title.clone())].into_iter().chain(for_nodes)
            },
        );
        let report = Report::of(&interval, &Query::default())?;
        let mut view = Self {
            sort: usual_sort(&report),
            report,
            choices: choices.collect(),
            mode: Mode::Watching,
            filter: String::new(),
            is_merged: false,
            shows_tree: false,
            first_row: 0,
            selected: 0,
            complaint: None,
            wants_watch: false,
            stalls: None,
            interval,
        };
        view.evaluate()?;
        Ok(view)
    }

    pub fn show(&mut self, interval: Snapshot) -> Result<()> {
        let (old, new) = (&self.interval.header, &interval.header);
        if (&old.bundle, old.kind) != (&new.bundle, new.kind) {
            self.sort = usual_sort(&Report::of(&interval, &Query::default())?);
            self.selected = 0;
        }
        self.interval = interval;
        self.evaluate()
    }

    fn evaluate(&mut self) -> Result<()> {
        let mut query = Query::default();
        query.merged = self.is_merged;
        let glob = (!self.filter.is_empty()).then(|| format!("*{}*", self.filter.trim()));
        match self.interval.header.kind {
            Kind::Node => query.node = glob,
            _ => query.worker = glob,
        }
        self.report = Report::of(&self.interval, &query)?;
        let sort = self.sort;
        let key = |row: &Row| row.value(sort).unwrap_or(f64::NEG_INFINITY);
        self.report.rows.sort_by(|a, b| key(b).total_cmp(&key(a)));
        Ok(())
    }

    fn open(&self) -> Option<Request> {
        let row = self.report.rows.get(self.selected)?;
        let worker = &self.report.instances[row.instance];
        Some(Request::Open(
            row.node.clone()?,
            worker.index.map(|_| worker.name.clone()),
        ))
    }

    pub fn press(&mut self, key: KeyEvent) -> Result<Option<Request>> {
        use KeyCode::*;
        self.complaint = None;
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            return Ok((key == CTRL_C).then_some(Request::Quit));
        }
        let columns = self.report.columns.len().max(1);
        match (&mut self.mode, key.code) {
            (Mode::Filtering, Char(typed)) => self.filter.push(typed),
            (Mode::Filtering, Backspace) => drop(self.filter.pop()),
            (Mode::Filtering, Enter)
            | (Mode::Choosing(_), Esc | Char('b'))
            | (Mode::Functions(_), Esc | Enter) => {
                self.mode = Mode::Watching;
            }
            (_, Esc) => (self.mode, self.filter) = (Mode::Watching, String::new()),
            (_, Char('q' | 'Q')) => return Ok(Some(Request::Quit)),

            (Mode::Choosing(list), Up | Char('k')) => list.select_previous(),
            (Mode::Choosing(list), Down | Char('j')) => list.select_next(),
            (Mode::Choosing(list), Enter) => {
                let chosen = list.selected().and_then(|index| self.choices.get(index));
                self.mode = Mode::Watching;
                return Ok(chosen.map(|(words, _)| Request::Start(words.clone())));
            }
            (Mode::Functions(_), Char('t') | Tab) => self.shows_tree = !self.shows_tree,
            (Mode::Choosing(_) | Mode::Functions(_), _) => {}

            (_, Enter) => return Ok(self.open()),
            (_, Char('/')) => self.mode = Mode::Filtering,
            (_, Char('w')) => return Ok(Some(Request::ToggleWatch)),
            (_, Char('m')) => self.is_merged = !self.is_merged,
            (_, Char('b')) => {
                let bundle = &self.report.header.bundle;
                let running = self.choices.iter().position(|(words, _)| words == bundle);
                self.mode = Mode::Choosing(ListState::default().with_selected(running.or(Some(0))));
            }
            (_, Right | Char('s' | '>')) => self.sort = (self.sort + 1) % columns,
            (_, Left | Char('<')) => self.sort = (self.sort + columns - 1) % columns,
            (_, Down | Char('j')) => self.selected += 1,
            (_, Up | Char('k')) => self.selected = self.selected.saturating_sub(1),
            (_, PageDown) => self.selected += PAGE,
            (_, PageUp) => self.selected = self.selected.saturating_sub(PAGE),
            _ => {}
        }
        self.evaluate().map(|()| None)
    }
}

/// The column that best shows where the time goes, or else the first that is more than a count.
fn usual_sort(report: &Report) -> usize {
    let telling = ["time_share", "stalled", "backend_bound"];
    let counts = ["calls", "packets", "packets_per_call", "run_time"];
    let mut columns = report.columns.iter();
    (telling.iter().find_map(|name| report.column(name)))
        .or_else(|| columns.position(|column| !counts.contains(&column.name.as_str())))
        .unwrap_or(0)
}
