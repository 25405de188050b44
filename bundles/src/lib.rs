//! The built-in bundles of perfmon: declarations only, a file a bundle, a folder a vendor.
#![forbid(unsafe_code)]

mod portable;

use perfmon_plugin::Error;
use perfmon_plugin::bundle::{Bundle, Registry};

/// An explicit list, since a C linker drops entries that only a linker section refers to.
const BUNDLES: &[fn() -> Bundle] = &[
    portable::context_switches::bundle,
    portable::inst_and_clock::bundle,
    portable::page_faults::bundle,
    portable::runtime::bundle,
];

/// A registry of the built-in bundles, to which a host may add its own.
pub fn registry() -> Result<Registry, Error> {
    let mut registry = Registry::default();
    for bundle in BUNDLES {
        registry.add(bundle())?;
    }
    Ok(registry)
}
