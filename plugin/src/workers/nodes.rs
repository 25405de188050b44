//! The nodes' names. An id is an index, and is never taken back.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::snapshot::{BatchLimits, Dataplane, Devices};

/// The names by id. A report keeps its own reference, so it needs no lock and no copy.
pub(crate) type NameList = Arc<Vec<Arc<str>>>;

#[derive(Default)]
pub(crate) struct NodeNames {
    pub list: NameList,
    /// The length of the list, for the workers.
    pub count: Arc<AtomicU32>,
    pub devices: Arc<Devices>,
    pub inputs: Arc<BTreeSet<Arc<str>>>,
    pub batch_limits: Arc<BatchLimits>,
    /// The program that they belong to.
    pub dataplane: Dataplane,
    ids: HashMap<Arc<str>, u32>,
}

impl NodeNames {
    pub fn id_of(&self, name: &str) -> Option<u32> {
        self.ids.get(name).copied()
    }

    /// Every worker must already have been sent a table with room for it.
    pub fn add(&mut self, name: &str) -> u32 {
        let (id, name) = (self.list.len() as u32, Arc::<str>::from(name));
        self.ids.insert(name.clone(), id);
        Arc::make_mut(&mut self.list).push(name);
        self.count.store(id + 1, Ordering::Release);
        id
    }
}
