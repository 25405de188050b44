//! The pages of several hosts as one, with a label for each.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use super::series::{heading, labels};

/// Each has its label, its process's id or 0, and its own page. A family's series must stand together.
pub fn join(hosts: &[(String, i32, Arc<str>)]) -> String {
    let mut out = String::new();
    heading(
        &mut out,
        "host_info",
        "gauge",
        "The process behind each host's label.",
    );
    // By their lines of help: each one's line of type, and its series.
    let mut families = BTreeMap::<&str, (&str, String)>::new();
    for (host, pid, page) in hosts {
        if *pid != 0 {
            let _ = writeln!(
                out,
                "perfmon_host_info{} 1",
                labels(&[("host", host), ("pid", &pid.to_string())])
            );
        }
        let (label, mut help) = (labels(&[("host", host)]), "");
        for line in page.lines() {
            if line.starts_with("# HELP") {
                help = line;
                continue;
            }
            let (kind, series) = families.entry(help).or_default();
            let _ = match line.find(['{', ' ']).map(|end| line.split_at(end)) {
                Some(("#", _)) | None => {
                    *kind = line;
                    continue;
                }
                Some((name, rest)) => match rest.strip_prefix('{') {
                    Some(rest) => writeln!(series, "{name}{},{rest}", &label[..label.len() - 1]),
                    None => writeln!(series, "{name}{label}{rest}"),
                },
            };
        }
    }
    for (help, (kind, series)) in families {
        let _ = write!(out, "{help}\n{kind}\n{series}");
    }
    out
}
