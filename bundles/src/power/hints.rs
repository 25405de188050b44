//! What high values suggest, where several metrics share a cause.

pub const ATOMICS: &str = "Atomic updates are frequent: keep counters for each worker.";
pub const BARRIERS: &str = "Barriers are frequent: use one for a batch, not for a packet.";
pub const CODE_PAGES: &str = "The hot code is spread over many pages.";
pub const COLD_CODE: &str = "The code runs rarely, or data evicts it from every cache.";
pub const DATA_PAGES: &str = "Data is spread over many pages: use huge pages.";
pub const ERRATIC_BRANCHES: &str = "Branches follow the traffic: sort packets by kind.";
pub const FULL_WINDOW: &str = "Many instructions wait behind a slow one.";
pub const LARGE_CODE: &str = "The code overflows the instruction cache: use larger batches.";
pub const LARGE_TABLES: &str = "Tables overflow the caches: shrink them, or prefetch earlier.";
pub const LATE_DATA: &str = "Data arrives late: pack it, or prefetch it.";
pub const LONG_CHAINS: &str = "Long dependency chains: work on several packets at once.";
pub const RARE_PATHS: &str = "Packets take paths that rarely run.";
pub const REMAPPING: &str = "Mappings change while the worker runs.";
pub const SCATTERED_DATA: &str = "Accesses are scattered even over huge pages.";
pub const WAITING: &str = "The core mostly waits: run power10-cpi.";
pub const WASTED_WORK: &str = "Much work is thrown away after flushes.";
pub const WELL_FED: &str = "The core is well fed.";
pub const WRONG_NODE: &str = "Buffers or tables are on the wrong NUMA node.";
