//! The manual's commands work as they are written, and its links lead somewhere.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use perfmon_tests::local::alone;
use perfmon_tests::product::{self, assert_has, run};
use perfmon_tests::vpp;
use regex_lite::Regex;

/// A page's shell blocks, from a heading on and up to the next `end`.
fn commands(page: &str, heading: &str, end: &str) -> String {
    let text = fs::read_to_string(product::root().join(page)).unwrap();
    let (_, rest) = text.split_once(heading).expect(heading);
    let blocks = rest.split(end).next().unwrap().split("```sh\n").skip(1);
    blocks.filter_map(|it| it.split("```").next()).collect()
}

/// Runs them in the checkout, and gives their output on one line. The first failure ends them.
fn follow(commands: &str, programs: &[&Path]) -> String {
    let scratch = tempfile::tempdir().unwrap();
    let path = std::env::var_os("PATH").unwrap();
    let folders = programs.iter().map(|it| it.to_path_buf());
    let path = std::env::join_paths(folders.chain(std::env::split_paths(&path))).unwrap();
    let script = format!("trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{commands}");
    let mut bash = Command::new("timeout");
    bash.args(["600", "bash", "-ec", &script]);
    bash.env("PATH", path).env("TMPDIR", scratch.path());
    let output = run(bash.current_dir(product::root()).stdin(Stdio::null()));
    output.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn the_readmes_tour_ends_at_a_line_and_a_cause() {
    let _alone = alone();
    let tour = commands("README.md", "## What you get", "\n## ");
    let expected = [
        "Packets/Call ns/Packet",
        "Finding 1: ip4-rewrite takes page faults",
        "Where:",
        "plant.rs:",
        "400 page faults",
        "touch_fresh_pages",
    ];
    assert_has(&follow(&tour, &[product::release()]), &expected);
}

#[test]
#[cfg_attr(
    not(all(vpp, root, cpus_0_and_1)),
    ignore = "it needs VPP_PREFIX, root, and CPUs 0 and 1"
)]
fn the_guide_leads_to_a_slow_line_and_its_proof_and_from_a_loss_to_its_command() {
    let prefix = vpp::prefix().expect("VPP_PREFIX is set");
    let _alone = alone();
    let plugins = vpp::plugin().parent().unwrap().to_str().unwrap();
    let guide =
        commands("docs/guide.md", "## Set up", "\nTo be told").replace("$PWD/target/vpp", plugins);
    let output = follow(&guide, &[product::release(), &prefix.join("bin")]);
    let expected = [
        "Regression above 5%: capacity, the whole path, acl-plugin-in-ip4-fa",
        "exit status 1",
        "Finding 1: acl-plugin-in-ip4-fa",
        "in single_rule_match_5tuple",
        "of the functions that changed",
        "missed host-in",
        "Finding 1: workers stall at the barrier, for `show ip fib`",
    ];
    assert_has(&output, &expected);
    let (_, proof) = output.rsplit_once("Whole path").unwrap();
    assert_has(proof.split("acl-plugin").next().unwrap(), &["faster"]);
}

/// As GitHub makes it from a heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase();
    let kept = words
        .chars()
        .filter(|&it| it.is_alphanumeric() || " -_".contains(it));
    kept.collect::<String>().replace(' ', "-")
}

#[test]
fn each_link_leads_to_a_file_and_a_heading() {
    let docs = fs::read_dir(product::root().join("docs")).unwrap();
    let pages = docs.map(|it| it.unwrap().path());
    let pages = pages.filter(|it| it.extension().is_some_and(|end| end == "md"));
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]*))?\)").unwrap();
    for page in pages.chain([product::root().join("README.md")]) {
        for found in link.captures_iter(&fs::read_to_string(&page).unwrap()) {
            let target = match &found[1] {
                "" => page.clone(),
                path => page.parent().unwrap().join(path),
            };
            let has_heading = found.get(2).is_none_or(|wanted| {
                let text = fs::read_to_string(&target).unwrap_or_default();
                let mut headings = text.lines().filter(|line| line.starts_with('#'));
                headings.any(|it| anchor(it) == wanted.as_str())
            });
            assert!(target.exists() && has_heading, "{} in {page:?}", &found[0]);
        }
    }
}
