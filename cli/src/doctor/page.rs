//! The layout of the doctor's report.

use perfmon_plugin::internal::text::{printable, wrap};

#[derive(Default)]
pub struct Page(pub String);

impl Page {
    pub fn heading(&mut self, text: &str) {
        if !self.0.is_empty() {
            self.0.push('\n');
        }
        self.line(text, 0, 2);
    }

    pub fn line(&mut self, text: &str, indent: usize, hang: usize) {
        wrap(&mut self.0, &printable(text), indent, hang);
    }

    pub fn item(&mut self, name: &str, text: &str) {
        self.line(&format!("{name:21}{text}"), 2, 21);
    }
}

pub fn or_none(names: Vec<String>) -> String {
    match names.is_empty() {
        true => "none".into(),
        false => names.join(", "),
    }
}
