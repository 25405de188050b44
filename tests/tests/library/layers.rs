//! The source keeps to its layers, and the manual and VPP to the commands' grammar.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use perfmon_plugin::internal::commands::Command;
use perfmon_plugin::internal::{Audience, COMMANDS, Syntax};
use perfmon_tests::product::root;
use regex_lite::Regex;

type Module = Vec<String>;

/// The modules of `plugin`, each of which may use only those before it.
const LAYERS: [&str; 23] = [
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
    "sources",
    "controller",
    "commands",
    "socket",
    "host",
    "internal",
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

/// One name that a `use` brings in.
struct Use {
    name: String,
    path: Vec<String>,
    is_public: bool,
}

/// A file's `use` declarations, and the rest of its code.
struct File {
    uses: Vec<Use>,
    code: String,
}

/// The paths of a tree such as `a::{b, c::{self, D as E}}`, each with the name that it gets.
fn flatten(tree: &str) -> Vec<(String, Vec<String>)> {
    let tokens = Regex::new(r"as \w+|\w+|[{},*]").unwrap();
    let (mut all, mut path, mut depths) = (Vec::new(), Vec::<String>::new(), vec![0]);
    let mut name = None;
    for token in tokens
        .find_iter(tree)
        .map(|token| token.as_str())
        .chain([","])
    {
        match token {
            "{" => {
                depths.push(path.len());
                name = None;
            }
            "," | "}" => {
                all.extend(name.take().map(|name| (name, path.clone())));
                if token == "}" {
                    depths.pop();
                }
                path.truncate(*depths.last().unwrap());
            }
            "self" => name = path.last().cloned(),
            alias if alias.starts_with("as ") => name = Some(alias["as ".len()..].into()),
            word => {
                path.push(word.into());
                name = Some(word.into());
            }
        }
    }
    all
}

impl File {
    fn new(code: &str) -> Self {
        let declarations = r"(pub(?:\([\w: ]+\))? )?\b(?:use ([\w:{},*\s]+)|mod \w+);";
        let declarations = Regex::new(declarations).unwrap();
        let mut uses = Vec::new();
        for found in declarations.captures_iter(code) {
            let Some(tree) = found.get(2) else { continue };
            for (name, path) in flatten(tree.as_str()) {
                let is_public = found.get(1).is_some();
                uses.push(Use {
                    name,
                    path,
                    is_public,
                });
            }
        }
        let code = declarations.replace_all(code, "").into();
        Self { uses, code }
    }

    /// The paths that it depends on, which leaves out what it only re-exports.
    fn paths(&self) -> Vec<Vec<String>> {
        let mut paths = Vec::new();
        let words: BTreeSet<_> = self
            .code
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .collect();
        for import in &self.uses {
            if !import.is_public || words.contains(import.name.as_str()) {
                paths.push(import.path.clone());
            }
        }
        for found in Regex::new(r"\w+(::\w+)+").unwrap().find_iter(&self.code) {
            paths.push(found.as_str().split("::").map(String::from).collect());
        }
        paths
    }
}

/// The file that defines what `path` means in `from`, past any re-exports. For another crate's
/// item, that is the last file on the way.
fn resolve(files: &BTreeMap<Module, File>, from: &Module, path: &[String]) -> Module {
    let mut module = from.clone();
    for (place, part) in path.iter().enumerate() {
        let child = [module.as_slice(), std::slice::from_ref(part)].concat();
        match part.as_str() {
            // The program reaches the library half of its own folder by name.
            "crate" | "perfmon_cli" => module.clear(),
            "super" => drop(module.pop()),
            "self" => {}
            _ if files.contains_key(&child) => module = child,
            _ => {
                let mut uses = files.get(&module).into_iter().flat_map(|file| &file.uses);
                let import = uses.find(|import| import.name == *part && import.path[0] != *part);
                let Some(import) = import else { break };
                return resolve(files, &module, &[&import.path, &path[place + 1..]].concat());
            }
        }
    }
    module
}

/// Each pair of a file and another whose items it names.
type Imports = BTreeSet<(Module, Module)>;

fn imports_among(sources: BTreeMap<Module, String>) -> Imports {
    let files = sources
        .into_iter()
        .map(|(module, code)| (module, File::new(&code)));
    let files: BTreeMap<_, _> = files.collect();
    let mut pairs = BTreeSet::new();
    for (module, file) in &files {
        for path in file.paths() {
            let used = resolve(&files, module, &path);
            if used != *module {
                pairs.insert((module.clone(), used));
            }
        }
    }
    pairs
}

fn imports(folder: &str) -> Imports {
    let mut files = BTreeMap::new();
    sources(&root().join(folder), &Vec::new(), &mut files);
    imports_among(files)
}

/// The imports that are part of a circle, or lead from one circle to another.
fn circles(mut imports: Imports) -> Vec<String> {
    loop {
        let (users, used): (BTreeSet<_>, BTreeSet<_>) = imports.iter().cloned().unzip();
        let before = imports.len();
        // Each file of a circle both imports and is imported.
        imports.retain(|(from, to)| used.contains(from) && users.contains(to));
        if imports.len() == before {
            let line =
                |(from, to): &(Module, Module)| format!("{} -> {}", from.join("/"), to.join("/"));
            return imports.iter().map(line).collect();
        }
    }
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
fn only_the_commands_know_which_sources_there_are() {
    let is_in = |module: &Module, layer: &str| module.first().is_some_and(|name| name == layer);
    let imports = imports("plugin/src");
    let users = imports.iter().filter(|(_, used)| is_in(used, "sources"));
    let layers: BTreeSet<_> = users.filter_map(|(user, _)| user.first()).collect();
    assert_eq!(Vec::from_iter(layers), ["commands", "sources"]);
}

#[test]
fn no_crate_has_a_circle_of_imports() {
    // The counts show that the imports were found at all.
    for (folder, least) in [
        ("plugin/src", 300),
        ("cli/src", 150),
        ("bundles/src", 50),
        ("dpdk/src", 10),
        ("ffi/src", 2),
        ("tests/src", 10),
    ] {
        let imports = imports(folder);
        assert!(imports.len() >= least, "{folder}: {}", imports.len());
        let circles = circles(imports);
        assert!(circles.is_empty(), "{folder}: {circles:#?}");
    }
}

#[test]
fn a_circle_is_found_at_any_length_and_through_a_re_export() {
    let circles_with = |parent: &str, last: &str| {
        let files = [
            (
                "top",
                format!("mod a; mod b; mod c; pub use a::A; {parent}"),
            ),
            ("top/a", "use super::{b::{self, B as Other}, c};".into()),
            ("top/b", "fn b() { crate::top::c::run() }".into()),
            ("top/c", last.into()),
        ];
        let files = files.map(|(path, code)| (path.split('/').map(String::from).collect(), code));
        circles(imports_among(files.into()))
    };
    let (none, shared) = (Vec::<String>::new(), "use super::Shared;");
    assert_eq!(circles_with("struct Shared;", shared), none);
    assert!(circles_with("struct Shared(A);", shared).contains(&"top/c -> top".into()));
    assert_eq!(
        circles_with("", "use super::A;"),
        [
            "top/a -> top/b",
            "top/a -> top/c",
            "top/b -> top/c",
            "top/c -> top/a"
        ]
    );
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

/// Other placeholders stand for any word, and so for themselves.
fn operand(command: &Syntax) -> String {
    command.operand.replace("FILTERS CALLS", "1 1")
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
            operand(command),
            options.collect::<Vec<_>>().join(" ")
        );
        let parsed = line.parse::<Command>();
        let parsed = parsed.unwrap_or_else(|error| panic!("{line}: {error}"));
        assert_eq!(
            parsed.needs_a_connection(),
            command.audience == Audience::Connections,
            "{line}"
        );
    }
}

#[test]
fn no_two_options_of_a_command_mean_the_same() {
    for command in COMMANDS {
        let bare = format!("{} {}", command.path, operand(command));
        let mut seen = vec![bare.parse::<Command>().unwrap()];
        for (word, values) in command.options.iter().copied().flatten() {
            for value in values.split('|') {
                let is_placeholder = value.starts_with(char::is_uppercase);
                let line = format!("{bare} {word} {}", if is_placeholder { "1" } else { value });
                let parsed = line
                    .parse()
                    .unwrap_or_else(|error| panic!("{line}: {error}"));
                assert!(!seen.contains(&parsed), "{line}");
                seen.push(parsed);
            }
        }
    }
}
