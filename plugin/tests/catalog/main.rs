//! Loading perf's JSON, from files written here, for CPUs that are only described.

mod encoding;
mod files;
mod metrics;
mod vendors;

use std::path::PathBuf;

use perfmon_plugin::Error;
use perfmon_plugin::bundle::{Bundle, CoreModel, Kind, Registry};
use perfmon_plugin::internal::Machine;
use perfmon_plugin::internal::catalog::Catalog;
use perfmon_plugin::internal::plan::{Input, Plan, Planner};
use serde_json::{Value, json};

const SERVER: &str = "GenuineIntel-6-8F-8";
const HYBRID: &str = "GenuineIntel-6-97-2";
const ZEN5: &str = "AuthenticAMD-26-2-1";

/// A folder of files, and the CPU that they are loaded for.
struct Bench {
    folder: tempfile::TempDir,
    machine: Machine,
    registry: Registry,
}

impl Bench {
    fn new(cpu: &str) -> Self {
        let registry = Registry::new(|cpu| {
            let mut model = CoreModel::new("a test core", "core", 4);
            model.is_hybrid = cpu.id.to_string() == HYBRID;
            model
        });
        Self {
            folder: tempfile::tempdir().unwrap(),
            machine: Machine::described(cpu.parse().unwrap(), &registry),
            registry,
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write(&self, name: &str, text: impl ToString) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), text.to_string()).unwrap();
    }

    fn load(&self, name: &str, earlier: Option<&Catalog>) -> Result<Catalog, Error> {
        Catalog::load(&self.path(name), &self.machine, &self.registry, earlier)
    }

    fn catalog(&self, records: Value) -> Catalog {
        self.write("own.json", format!("{records:#}"));
        self.load("own.json", None).unwrap()
    }

    fn refusal(&self, name: &str) -> String {
        self.load(name, None).err().expect("an error").to_string()
    }

    fn plan_on(&self, core: usize, bundle: &Bundle, kind: Kind) -> Result<Plan, Error> {
        let cpu = &self.machine.cpus[core];
        Planner::new(bundle, kind, &self.machine, cpu, &self.registry)?.plan()
    }

    fn plan(&self, catalog: &Catalog, name: &str, kind: Kind) -> Result<Plan, Error> {
        self.plan_on(0, &bundle(catalog, name), kind)
    }
}

fn bundle(catalog: &Catalog, name: &str) -> Bundle {
    let mut bundles = catalog.bundles().into_iter();
    bundles.find(|bundle| bundle.name == name).expect(name)
}

fn metric(name: &str, formula: &str) -> Value {
    json!({"MetricName": name, "MetricExpr": formula})
}

/// The first column's displayed value, if each event counts its own code and each variable is 2.
fn shown(plan: &Plan) -> f64 {
    let column = &plan.definition.columns[0];
    let formula = plan.definition.compile(&column.formula).unwrap();
    let mut inputs = formula.inputs.iter();
    let value = formula.expr.evaluate(|_| match inputs.next().unwrap() {
        Input::Event(event) => event.config as f64,
        Input::Variable(_) => 2.0,
    });
    value.unwrap() * column.scale
}

#[track_caller]
fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no '{part}' in: {text}");
    }
}
