//! The committed header is the one that the source generates. `UPDATE=1` rewrites it.

use std::fs;
use std::path::Path;

#[test]
fn header_is_up_to_date() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let part = |name| fs::read_to_string(root.join("header").join(name)).unwrap();
    let mut config = cbindgen::Config::from_file(root.join("header/cbindgen.toml")).unwrap();
    config.header = Some(part("opening.h"));
    config.trailer = Some(part("inline.h"));
    let builder = cbindgen::Builder::new().with_config(config);
    let mut generated = Vec::new();
    let bindings = builder
        .with_src(root.join("src/lib.rs"))
        .generate()
        .unwrap();
    bindings.write(&mut generated);
    let generated = String::from_utf8(generated).unwrap();
    let generated = generated.replace(" * # Safety\n * ", " * Requires: ");

    let path = root.join("include/perfmon.h");
    if std::env::var_os("UPDATE").is_some() {
        fs::write(&path, &generated).unwrap();
    }
    let is_current = fs::read_to_string(path).unwrap() == generated;
    assert!(
        is_current,
        "run `UPDATE=1 cargo test -p perfmon-ffi --test header`"
    );
}
