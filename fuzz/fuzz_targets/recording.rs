//! Reads any bytes as a recording, and makes every kind of report of what is accepted.
//!
//! Seed it with a recording that has no checksums, or nearly every change stops at them:
//! `sed -E 's/,"crc32":[0-9]+//' tests/tests/program/recordings/demo-v1.rec >fuzz/corpus/recording/seed`
#![no_main]

use perfmon_cli::recording::{Reader, cost};
use perfmon_plugin::internal::report::Report;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let read = Reader::new(bytes, "input".into()).and_then(|reader| reader.read(|_| {}));
    let mut recording = match read {
        Ok(recording) => recording,
        Err(error) => return assert!(!error.to_string().contains(char::is_control)),
    };
    cost::add_columns(&mut recording.total.header);
    for options in ["verbose", "merged raw top 2 json", "csv"] {
        let query = options.parse().expect("valid options");
        let report = Report::of(&recording.total, &query).expect("checked when read");
        assert!(!report.render().expect("text").contains('\x1b'));
    }
});
