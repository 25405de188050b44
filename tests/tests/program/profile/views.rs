//! The ways to look at a profile.

use std::fs;
use std::process::Command;

use perfmon_tests::browser;
use perfmon_tests::c_host::CHost;
use perfmon_tests::demo::refusal;
use perfmon_tests::product::{assert_has, run};
use perfmon_tests::scripted::{Scripted, spin};
use perfmon_tests::terminal::Terminal;
use serde_json::{Value, json};

use super::support::{SHORT, host, line_of, percent};

const BOXES: &str = "
    nodes: all('.flame > div').map(box => [box.firstChild.textContent, 100 * width(box) / width(box.parentNode)]),
    names: all('.flame b').map(box => box.textContent),
";

#[test]
fn the_text_has_the_costliest_node_first_and_lines_on_request() {
    let (host, line) = (host(&[]), format!("profiled.c:{}", line_of("HOT")));
    let text = host.command(SHORT);
    assert!(text.lines().nth(2).unwrap().starts_with("acl: "), "{text}");
    let parts = [
        "ns a packet",
        "shared_helper",
        "hash_probe",
        "(between nodes)",
    ];
    assert_has(&text, &parts);
    assert!(!text.contains(&line), "{text}");
    assert_has(&host.command(&format!("{SHORT} --lines")), &[&line]);
}

#[test]
fn an_annotated_function_has_its_source_and_instructions() {
    let host = host(&[]);
    let text = host.command(&format!("{SHORT} --annotate Hash_Probe"));
    assert_has(&text, &["shared_helper in host", "chain *= chain", "%  "]);
    if cfg!(target_arch = "x86_64") {
        assert_has(&text, &["imul ", "(%rip)"]);
    }
    let message = refusal(&mut host.perfmon(&format!("{SHORT} --annotate hash_prob")));
    assert_has(
        &message,
        &["no sample is in 'hash_prob' itself", "hash_probe"],
    );
}

#[test]
fn stacks_have_the_node_as_their_root() {
    let host = host(&[]);
    let folded = host.command(&format!("{SHORT} --folded"));
    let (stack, samples) = folded.lines().next().unwrap().rsplit_once(' ').unwrap();
    assert_eq!(stack, "acl;acl;shared_helper;hash_probe");
    assert!(samples.parse::<u32>().unwrap() > 50);

    let words = format!("{SHORT} --html");
    let seen = browser::inspect(BOXES, |page| run(host.perfmon(&words).arg(page)));
    assert_eq!(seen["nodes"][0][0], "acl");
    assert!((42.0..58.0).contains(&seen["nodes"][0][1].as_f64().unwrap()));
    assert_has(&seen["names"].to_string(), &["hash_probe", "profiled.c:"]);
}

#[test]
fn the_flame_graph_zooms_and_searches_whatever_its_names_look_like() {
    const STEPS: &str = "steps: (() => {
        const box = name => all('.flame b').find(label => label.textContent.includes(name));
        const shares = () => ['classify', 'rewrite', 'acl_node'].map(name => Math.round(100 * width(box(name)) / width(all('.flame')[0])));
        const search = text => {
            Object.assign(all('#search input')[0], {value: text}).dispatchEvent(new Event('input'));
            return [parseFloat(all('#search output')[0].value), all('.found').length];
        };
        const before = shares();
        box('rewrite').click();
        const zoomed = shares();
        all('#search button')[0].click();
        return {before, zoomed, after: shares(), found: [search('HELPER'), search('</script><img'), search('.*')], name: box('rewrite').textContent};
    })(),";
    let (host, name) = (
        CHost::build("callers", &["-g0"]),
        "rewrite</script><img src=x onerror=\"a\">&amp;",
    );
    run(Command::new("objcopy")
        .arg(format!("--redefine-sym=rewrite={}", name.replace('=', ":")))
        .arg(host.path("host")));
    let (host, words) = (host.start(&[]), format!("{SHORT} --html"));
    let seen = browser::inspect(STEPS, |page| run(host.perfmon(&words).arg(page)))["steps"].take();
    let number = |value: &Value| value.as_f64().unwrap();
    assert_eq!(seen["name"], name.replace('=', ":"));
    assert!(
        (17.0..33.0).contains(&number(&seen["before"][1])) && seen["before"] == seen["after"],
        "{seen}"
    );
    assert_eq!(seen["zoomed"], json!([0, 100, 100]));
    let found = &seen["found"];
    assert!(
        number(&found[0][0]) > 90.0
            && (number(&found[1][0]) - number(&seen["before"][1])).abs() < 1.0,
        "{seen}"
    );
    assert_eq!(
        json!([found[0][1], found[1][1], found[2]]),
        json!([2, 1, [0, 0]])
    );
}

#[test]
fn a_nodes_name_stays_text() {
    let name = "a;b </b><img src=x>\x1b[31m\nc";
    let host = Scripted::start("w0", &[(name, |_| spin(50))]);
    let profile = |view: &[&str]| run(host.perfmon().args(SHORT.split(' ')).args(view));
    assert!(!profile(&[]).contains('\x1b'));
    let folded = profile(&["--folded"]);
    let is_sound = |line: &str| line.starts_with("a,b ") || line.starts_with("(between nodes);");
    assert!(folded.lines().all(is_sound), "{folded}");
    let json: Value = profile(&["--json"]).parse().unwrap();
    assert_eq!(json["rows"][0]["node"], name);
    // Rust's names are demangled.
    assert_has(&json.to_string(), &["std::", "::now"]);
    let seen = browser::inspect(BOXES, |page| profile(&["--html", page.to_str().unwrap()]));
    assert_has(seen["nodes"][0][0].as_str().unwrap(), &["</b><img src=x>"]);
}

#[test]
fn enter_in_top_opens_a_nodes_functions_and_leaving_ends_the_sampling() {
    let host = host(&[]);
    let mut top = Terminal::run(&mut host.perfmon("top --interval 0.2"), 24, 120);
    top.wait_for(|screen| screen.lines().nth(3).is_some_and(|it| it.contains("acl")));
    top.press("\r");
    top.wait_for(|screen| screen.contains("acl: ") && screen.contains("in hash_probe"));
    top.press("\x1b");
    top.wait_for(|screen| screen.contains("Enter functions"));
    top.wait_for(|_| host.perf_descriptors() == 0);
}

#[test]
fn a_recording_needs_no_binary_and_diff_names_the_function() {
    let folder = tempfile::tempdir().unwrap();
    let files = ["before", "slower"].map(|option| {
        let file = folder.path().join(option);
        let words = "record --bundle runtime --seconds 4 --profile=cpu-clock --output";
        run(host(&[option]).perfmon(words).arg(&file));
        file
    });
    let program = perfmon_tests::product::perfmon;
    let report = |option| run(program().arg("report").arg(&files[1]).arg(option));
    assert_has(&report("--lines"), &["extra_work", "in hash_probe"]);
    let profile = report("json").parse::<Value>().unwrap()["profile"].take();
    let extra = percent(&profile, |row| row["symbol"] == "extra_work");
    assert!((27.0..40.0).contains(&extra), "{profile}");
    let seen = browser::inspect(BOXES, |page| {
        run(program()
            .arg("report")
            .arg(&files[1])
            .arg("--html")
            .arg(page))
    });
    assert_eq!(seen["nodes"][0][0], "acl");

    let diff = |view: &[&str]| {
        let output = program().arg("diff").args(&files).args(view).output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    let json: Value = diff(&["--json"]).parse().unwrap();
    let (row, function) = (&json["rows"][0], &json["rows"][0]["functions"][0]);
    assert_eq!(
        json!([row["node"], function["function"], function["symbol"]]),
        json!(["acl", "hash_probe", "extra_work"]),
        "{json}"
    );
    assert_has(&diff(&[]), &["extra_work"]);

    let text = fs::read_to_string(&files[1]).unwrap();
    let (head, _) = text.rsplit_once(",\"crc32\"").unwrap();
    fs::write(&files[1], head.replace("\"cost\":", "\"cost\":-") + "}\n").unwrap();
    let message = refusal(program().arg("report").arg(&files[1]));
    assert_has(&message, &["its profile has an impossible count"]);
}

#[test]
fn bad_input_is_refused() {
    let host = host(&[]);
    for (words, reason) in [
        ("--event page-fault", "page-faults"),
        ("--event cpu-clock,page-faults", "one event"),
        ("--json --folded", "cannot be used with"),
        ("--html host", "--force"),
        ("--pprof host", "--force"),
        ("--stack 64", "0..=63"),
        ("--seconds 0", "a number of seconds"),
        ("--rate 100000", "1..=5000"),
    ] {
        let message = refusal(&mut host.perfmon(&format!("profile {words}")));
        assert_has(&message, &[reason]);
    }
    assert_eq!(host.perf_descriptors(), 0);
}
