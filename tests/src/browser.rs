//! Opens a page in a real browser.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::product::run;

/// Opens the page in a frame, and writes what the browser made of it into its own body.
const INSPECTOR: &str = r#"<!doctype html><meta charset=utf-8>
<iframe src=page.html width=1200 height=900 onload="
    const page = this.contentDocument;
    const all = (query, within = page) => [...within.querySelectorAll(query)];
    const width = element => element.getBoundingClientRect().width;
    document.body.textContent = JSON.stringify({
        QUERIES
        foreign: all('script:not(.flame + script), link, [src], [href]').length,
        overflows: page.documentElement.scrollWidth > 1200,
    }).replace(/[<>&]/g, c => '\\u00' + c.charCodeAt(0).toString(16));
"></iframe>"#;

/// `write` makes the page. `queries` are the members of a JavaScript object, and may use `all`
/// and `width`. Every page must be self-contained, and fit the window.
pub fn inspect<T>(queries: &str, write: impl FnOnce(&Path) -> T) -> Value {
    let folder = TempDir::new().unwrap();
    write(&folder.path().join("page.html"));
    let inspector = folder.path().join("inspector.html");
    fs::write(&inspector, INSPECTOR.replace("QUERIES", queries)).unwrap();
    let mut browser = Command::new("chromium");
    browser.args(
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
         --disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
            .split(' '),
    );
    browser.arg("--host-resolver-rules=MAP * ~NOTFOUND");
    if crate::product::is_root() {
        browser.arg("--no-sandbox");
    }
    let profile = folder.path().join("profile");
    browser.arg(format!("--user-data-dir={}", profile.display()));
    let document = run(browser.arg(inspector));
    let body = (document.split_once("<body>")).and_then(|(_, rest)| rest.split_once("</body>"));
    let seen: Value = (body.and_then(|(body, _)| body.parse().ok())).expect(&document);
    assert_eq!(seen["foreign"], 0);
    assert_eq!(seen["overflows"], false);
    seen
}
