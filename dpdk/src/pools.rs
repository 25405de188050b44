//! How many of each mempool's buffers are in use.

use std::collections::HashMap;

use perfmon_plugin::{Error, Perfmon};

use crate::dpdk::Dpdk;
use crate::graphs::Zone;
use crate::layout::{POOL_POPULATED, POOL_RING, POOL_SIZE};

/// Only of pools that keep their free buffers in a ring, as they do by default.
///
/// # Safety
/// EAL has started, and has not cleaned up.
pub unsafe fn read(dpdk: &Dpdk, perfmon: &Perfmon) -> Result<(), Error> {
    let Some(count_free) = dpdk.count_free else {
        return Ok(());
    };
    // A pool and its ring are two memzones, and neither is freed once the walk has seen both.
    let (mut halves, mut found) = (
        HashMap::<Vec<u8>, [Option<(usize, Zone)>; 2]>::new(),
        Vec::new(),
    );
    let visit = |name: &[u8], address, length| {
        let (half, name) = name
            .strip_prefix(b"RG_")
            .map_or((0, name), |name| (1, name));
        let Some(name) = name.strip_prefix(b"MP_") else {
            return;
        };
        let halves = halves.entry(name.into()).or_default();
        // SAFETY: the zone is not used past the walk.
        halves[half] = Some((address, unsafe { Zone::new(address, length) }));
        if let [Some((pool, zone)), Some((ring, _))] = *halves
            && zone.read(POOL_RING) == Some(ring)
            && let Some(size) = zone.read::<u32>(POOL_SIZE)
            && zone.read(POOL_POPULATED) == Some(size)
        {
            // SAFETY: a pool that points to its ring has been set up.
            let used = size.saturating_sub(unsafe { count_free(pool) });
            found.push((String::from_utf8_lossy(name).into_owned(), size, used));
        }
    };
    // SAFETY: passed on from the caller.
    unsafe { dpdk.eal.each_zone(visit) };
    for (name, size, used) in found {
        perfmon.register_pool(&name, size.into())?.note(used.into());
    }
    Ok(())
}
