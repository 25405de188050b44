//! The source keeps to its layers, and the manual and VPP to the commands' grammar.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use perfmon_plugin::internal::{Audience, COMMANDS};
use perfmon_tests::product::root;
use regex_lite::Regex;

type Module = Vec<String>;

/// The modules of `plugin`, each of which may use only those before it.
const LAYERS: [&str; 21] = [
    "error",
    "text",
    "sys",
    "memory",
    "clock",
    "expr",
    "machine",
    "bundle",
    "plan",
    "snapshot",
    "counters",
    "probe",
    "metrics",
    "catalog",
    "report",
    "workers",
    "run",
    "controller",
    "commands",
    "socket",
    "host",
];

/// Each file's code without its comments and tests, by its module's path.
fn sources(folder: &Path, module: &Module, all: &mut BTreeMap<Module, String>) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let own = [module.clone(), vec![name.into()]].concat();
        if path.is_dir() {
            sources(&path, &own, all);
        } else if path.extension() == Some("rs".as_ref()) && name != "tests" {
            let text = fs::read_to_string(&path).unwrap();
            let code = text.split("\nmod tests {").next().unwrap().lines();
            let code = code.filter(|line| !line.trim_start().starts_with("//"));
            let is_parent = matches!(name, "mod" | "main" | "lib");
            let key = if is_parent { module.clone() } else { own };
            *all.entry(key).or_default() += &code.collect::<Vec<_>>().join("\n");
        }
    }
}

/// Each pair of a file and another that it names.
fn imports(folder: &str) -> BTreeSet<(Module, Module)> {
    let mut files = BTreeMap::new();
    sources(&root().join(folder), &Vec::new(), &mut files);
    let paths = Regex::new(r"([a-z_0-9]+(?:::[a-z_0-9]+)*)::(?:\{([^;]*)\};|(\w+))").unwrap();
    let mut pairs = BTreeSet::new();
    for (file, code) in &files {
        for found in paths.captures_iter(code) {
            let items = found.get(2).or(found.get(3)).unwrap().as_str();
            for item in items.split(',') {
                let mut target = file.clone();
                for part in found[1].split("::").chain(item.trim().split("::")) {
                    match part {
                        "crate" => target.clear(),
                        "super" => drop(target.pop()),
                        _ => target.push(part.into()),
                    }
                }
                while !files.contains_key(&target) && target.pop().is_some() {}
                pairs.extend((target != *file).then(|| (file.clone(), target)));
            }
        }
    }
    pairs
}

#[test]
fn each_module_of_the_library_uses_only_those_before_it() {
    let rank = |module: &Module| {
        let rank = LAYERS
            .iter()
            .position(|layer| module.first().is_some_and(|name| name == layer));
        assert!(
            rank.is_some() || module.is_empty(),
            "{module:?} has no layer"
        );
        rank.unwrap_or(LAYERS.len())
    };
    let imports = imports("plugin/src");
    assert!(imports.len() > 200, "{}", imports.len());
    let upward: Vec<_> = imports
        .iter()
        .filter(|(user, used)| rank(used) > rank(user))
        .collect();
    assert!(upward.is_empty(), "{upward:?}");
}

#[test]
fn no_two_files_of_the_program_import_each_other() {
    let imports = imports("cli/src");
    assert!(imports.len() > 80, "{}", imports.len());
    let is_mutual = |(a, b): &&(Module, Module)| imports.contains(&(b.clone(), a.clone()));
    let mutual: Vec<_> = imports.iter().filter(is_mutual).collect();
    assert!(mutual.is_empty(), "{mutual:?}");
}

/// Asserts that a file has `text` between these two lines. `UPDATE=1` puts it there.
fn assert_generated(file: &str, first: &str, last: &str, text: &str) {
    let path = root().join(file);
    let old = fs::read_to_string(&path).unwrap();
    let (head, rest) = old.split_once(first).unwrap();
    let (_, tail) = rest.split_once(last).unwrap();
    let new = format!("{head}{first}{text}{last}{tail}");
    if std::env::var_os("UPDATE").is_some() {
        return fs::write(path, new).unwrap();
    }
    assert!(
        old == new,
        "{file} differs from the grammar: run this with UPDATE=1"
    );
}

#[test]
fn the_manual_lists_the_grammars_commands() {
    let (people, programs): (Vec<_>, Vec<_>) = COMMANDS
        .iter()
        .partition(|c| c.audience == Audience::People);
    let lines: String = people.iter().map(|c| c.usage() + "\n").collect();
    assert_generated("docs/commands.md", "\n```text\n", "```\n", &lines);
    let rows = programs
        .iter()
        .map(|c| format!("| `{}` | {} |\n", c.usage(), c.about));
    let heading = "| Command | Meaning |\n|---|---|\n";
    assert_generated(
        "docs/commands.md",
        heading,
        "\nAfter ",
        &rows.collect::<String>(),
    );
}

#[test]
fn vpp_has_the_grammars_commands() {
    let mut usages = BTreeMap::<_, Vec<_>>::new();
    for command in COMMANDS
        .iter()
        .filter(|c| c.audience != Audience::Connections)
    {
        // A start's options may come before `bundle` or `events`.
        let is_start = command.path.starts_with("perfmon start");
        let path = if is_start {
            "perfmon start"
        } else {
            command.path
        };
        usages.entry(path).or_default().push(command.usage());
    }
    let lines = usages.iter().map(|(path, usages)| {
        let (name, usage) = (path.replace([' ', '-'], "_"), usages.join("; or "));
        format!("COMMAND({name}, {path:?}, {usage:?});\n")
    });
    let first = "/* Generated from the library's grammar. */\n";
    let lines: String = lines.collect();
    assert_generated(
        "ffi/vpp/cli.c",
        first,
        "/* End of generated code. */",
        &lines,
    );
}

#[test]
fn every_command_of_the_grammar_parses() {
    for command in COMMANDS {
        let options = command.options.iter().map(|alternatives| {
            let (word, value) = alternatives[0];
            let value = value.split('|').next().unwrap();
            let is_placeholder = value.starts_with(char::is_uppercase);
            format!("{word} {}", if is_placeholder { "1" } else { value })
        });
        let line = format!(
            "{} {} {}",
            command.path,
            command.operand,
            options.collect::<Vec<_>>().join(" ")
        );
        let parsed = line.parse::<perfmon_plugin::commands::Command>();
        let parsed = parsed.unwrap_or_else(|error| panic!("{line}: {error}"));
        assert_eq!(
            parsed.needs_a_connection(),
            command.audience == Audience::Connections,
            "{line}"
        );
    }
}
