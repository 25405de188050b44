//! Parses any text as a command, as a host and as a shell would. An error must be safe to print.
#![no_main]

use perfmon_plugin::internal::commands::Command;

libfuzzer_sys::fuzz_target!(|line: &str| {
    if let Err(error) = line.parse::<Command>() {
        assert!(!error.to_string().contains(char::is_control));
    }
    let words: Vec<_> = line.split('|').map(String::from).collect();
    if let Ok((command, sent)) = Command::from_shell_words(&words) {
        assert_eq!(sent.parse::<Command>().as_ref(), Ok(&command));
    }
});
