//! The program and a host of another version.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;
use std::process::Command;

use perfmon_tests::demo::refusal;
use perfmon_tests::product::{self, run};
use tempfile::TempDir;

/// A host that gives this answer about its version, and echoes any other command.
fn host_answering(code: i32, version: &'static str) -> TempDir {
    let folder = TempDir::new().unwrap();
    let listener = UnixListener::bind(folder.path().join("socket")).unwrap();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            for line in BufReader::new(&stream).lines().map_while(Result::ok) {
                let (code, text) = match line.as_str() {
                    "show perfmon version" => (code, version),
                    other => (0, other),
                };
                let _ = write!(&stream, "{code} {}\n{text}", text.len());
            }
        }
    });
    folder
}

fn perfmon(host: &TempDir, words: &str) -> Command {
    let mut perfmon = product::perfmon();
    perfmon.current_dir(host.path());
    perfmon.arg("--socket").arg(host.path().join("socket"));
    perfmon.args(words.split(' '));
    perfmon
}

#[test]
fn commands_that_parse_its_answers_refuse_it_in_one_line_and_the_others_reach_it() {
    let later = r#"{"protocol": 999, "release": "9.0.0", "more": true}"#;
    for (code, version, named) in [
        (-1, "any wording", "before protocol 1"),
        (0, later, "9.0.0, protocol 999"),
    ] {
        let host = host_answering(code, version);
        for words in ["record -o a.rec", "profile", "stalls", "diagnose", "doctor"] {
            let message = refusal(&mut perfmon(&host, words));
            assert_eq!(message.lines().count(), 1, "{words}: {message}");
            for part in ["another version", named, "restart the host"] {
                assert!(message.contains(part), "{words}: {message}");
            }
        }
        let answer = run(&mut perfmon(&host, "show statistics"));
        assert_eq!(answer.trim_end(), "show perfmon statistics");
    }
}
