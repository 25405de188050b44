//! `perfmon load metrics`.

use std::path::Path;
use std::sync::Arc;

use crate::bundle::Registry;
use crate::catalog::Catalog;
use crate::error::Error;
use crate::host::{Host, lock};

/// The bundles that can be started. A load replaces it whole, so a reader never sees half of one.
#[derive(Clone)]
pub(crate) struct Library {
    /// The host's own bundles and the loaded ones.
    pub registry: Registry,
    pub catalog: Option<Arc<Catalog>>,
}

impl Library {
    pub fn new(registry: Registry) -> Self {
        Self {
            registry,
            catalog: None,
        }
    }
}

pub(super) fn load(host: &Host, path: &Path) -> Result<String, Error> {
    let mut library = Library::clone(&host.library());
    let earlier = library.catalog.as_deref();
    let catalog = Catalog::load(path, &host.machine(), &library.registry, earlier)?;
    let mut bundles = catalog.bundles();
    bundles.retain(|bundle| library.registry.get(&bundle.name).is_none());
    let count = bundles.len();
    bundles
        .into_iter()
        .for_each(|bundle| library.registry.insert(bundle));
    library.catalog = Some(catalog.into());
    *lock(&host.library) = library.into();
    Ok(format!("loaded {count} bundles\n"))
}
