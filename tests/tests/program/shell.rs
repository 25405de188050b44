//! The program as it is typed in a shell.

use std::process::Command;

use perfmon_tests::demo::{Demo, refusal};
use perfmon_tests::product::{perfmon, run};
use tempfile::TempDir;

/// The program, where no host listens.
fn without_host(folder: &TempDir, words: &str) -> Command {
    let mut program = perfmon();
    program.env("PERFMON_SOCKET", folder.path().join("none.sock"));
    program.args(words.split_whitespace());
    program
}

#[test]
fn every_form_of_a_command_reaches_the_host() {
    let demo = Demo::start(&["--bundle", "runtime"]);
    demo.command("perfmon stop");
    let socket = demo.socket().to_str().unwrap();
    // A dispatch that was under way at the stop is added when it ends, which changes the table once.
    let agree = || {
        let table = run((perfmon().env("PERFMON_SOCKET", socket)).args(["sh", "stat"]));
        assert!(table.contains("ip4-lookup"), "{table}");
        let forms = ["show statistics", "show perfmon statistics", "sh stat"];
        forms.iter().all(|words| demo.command(words) == table)
    };
    assert!(agree() || agree());
    let joined = format!("--socket={socket}");
    let folder = TempDir::new().unwrap();
    for words in [
        &["show", "statistics", "--socket", socket][..],
        &["show", &joined, "statistics", "top", "6"],
        &["show perfmon statistics", &joined],
    ] {
        let answer = run(without_host(&folder, "").args(words));
        assert!(answer.contains("ip4-lookup"), "{words:?}: {answer}");
    }
}

#[test]
fn the_hosts_errors_go_to_standard_error() {
    let demo = Demo::start(&[]);
    for (words, cause) in [
        ("stop", "not running"),
        ("start bundle page-fualts", "page-faults"),
        ("start bundle runtime every -1", "every"),
        ("dmeo", "demo"),
    ] {
        let message = refusal(demo.perfmon().args(words.split(' ')));
        assert!(message.contains(cause), "{words}: {message}");
    }
}

#[test]
#[cfg_attr(pmu, ignore = "this machine has a PMU")]
fn without_a_pmu_a_start_names_the_cause_and_what_does_run() {
    let demo = Demo::start(&[]);
    let message = refusal(demo.perfmon().args(["start", "bundle", "topdown-level1"]));
    for part in ["topdown-level1", "PMU", "runtime", "page-faults"] {
        assert!(message.contains(part), "{part}: {message}");
    }
    demo.command("start bundle runtime");
}

#[test]
fn a_missing_socket_says_how_to_start_a_host() {
    let folder = TempDir::new().unwrap();
    let message = refusal(&mut without_host(&folder, "show statistics"));
    assert!(message.contains("none.sock"), "{message}");
    assert!(message.contains("perfmon demo"), "{message}");
    // A host that was named outright is not replaced by this machine.
    let named = folder.path().join("named.sock");
    let message = refusal(without_host(&folder, "show bundle --socket").arg(named));
    assert!(message.contains("named.sock"), "{message}");
}

#[test]
fn bundles_are_described_with_no_host() {
    let folder = TempDir::new().unwrap();
    let show = |words: &str| run(&mut without_host(&folder, words));
    assert!(show("show bundle").contains("inst-and-clock"));
    assert!(show("show bundle runtime").contains("ns_per_packet"));
    for cpu in [
        "GenuineIntel-6-8F-8",
        "AuthenticAMD-25-11-1",
        "0x00000000410fd490",
        "0x00800200",
    ] {
        let text = show(&format!("show bundle inst-and-clock verbose --cpu {cpu}"));
        assert!(text.contains("instructions_per_packet"), "{cpu}: {text}");
    }
    let [intel, amd] = ["GenuineIntel-6-8F-8", "AuthenticAMD-25-11-1"]
        .map(|cpu| show(&format!("show bundle topdown-level1 verbose --cpu={cpu}")));
    assert_ne!(intel, amd);
    let cpu_first = show("--cpu AuthenticAMD-25-11-1 show bundle topdown-level1 verbose");
    assert_eq!(cpu_first, amd);
    for (words, cause) in [
        ("show bundle --cpu pentium", "GenuineIntel"),
        ("stop --cpu 0x00800200", "show bundle"),
        ("--cpu 0x00800200 demo", "show bundle"),
    ] {
        let message = refusal(&mut without_host(&folder, words));
        assert!(message.contains(cause), "{words}: {message}");
    }
}

#[test]
fn help_and_the_man_page_have_the_hosts_commands() {
    for words in [&["--help"][..], &["start", "--help"], &["man"]] {
        let text = run(perfmon().args(words));
        for part in ["start bundle NAME", "show statistics", "PERFMON_SOCKET"] {
            assert!(text.contains(part), "{words:?} lacks {part}: {text}");
        }
    }
    assert!(run(perfmon().arg("man")).contains(r"\-\-plant"));
}

#[test]
fn bash_completes_the_hosts_words() {
    let script = run(perfmon().args(["completions", "bash"]));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, script).unwrap();
    let complete = r#"source "$0"; COMP_WORDS=(perfmon "$@"); COMP_CWORD=$#
        _perfmon perfmon "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
    for (typed, expected) in [
        ("dem", "demo"),
        ("demo --pca", "--pcap"),
        ("sta", "stalls start"),
        ("start bundle inst-and", "inst-and-clock"),
        ("show stat", "statistics"),
        ("show statistics mer", "merged"),
    ] {
        let mut bash = Command::new("bash");
        bash.args(["-c", complete]).arg(file.path());
        assert_eq!(run(bash.args(typed.split(' '))).trim(), expected);
    }
    for shell in ["zsh", "fish"] {
        assert!(run(perfmon().args(["completions", shell])).contains("active-bundle"));
    }
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let folder = TempDir::new().unwrap();
    for words in [
        "show bundle verbose",
        "man",
        "completions bash",
        "demo --loops 1",
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut program = without_host(&folder, words);
        program.stdout(writer.try_clone().unwrap()).stderr(writer);
        assert!(program.status().unwrap().success(), "{words}");
    }
}

#[test]
fn its_own_commands_may_be_cut_and_in_any_case() {
    assert_eq!(run(perfmon().args(["EV", "1+2"])), "3\n");
    let list = run(perfmon().args(["show", "bundle", "--cpu", "0x00800200", "--json"]));
    assert!(list.starts_with("{\"bundles\":["), "{list}");
}
