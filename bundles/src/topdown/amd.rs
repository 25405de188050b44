//! AMD's dispatch slots. The sibling thread's are a fifth category.

use perfmon_plugin::bundle::Event;

use crate::cpu::{Core::*, core, cores};

perfmon_plugin::bundle! {
    pub fn slots() {}
    on "Zen4 to Zen6" if core(Zen4) => {
        width = 6.0,
        starved = Event::core("de_no_dispatch_per_slot.no_ops_from_frontend:c6", 0x1_0600_01a0),
        restarts = Event::core("resyncs_or_nc_redirects", 0x0096),
    }
    on "Zen4 to Zen6" if core(Zen5) => {
        restarts = Event::core("bp_redirects.resync", 0x019f),
    }
    on "Zen4 to Zen6" if cores(Zen5..=Zen6) => {
        width = 8.0,
        starved = Event::core("de_no_dispatch_per_slot.no_ops_from_frontend:c8", 0x1_0800_01a0),
        restarts = Event::core("bp_fe_redir.resync", 0x019f),
    }
    on "Zen4 to Zen6" if cores(Zen4..=Zen6) => {
        cycles = Event::core("ls_not_halted_cyc", 0x0076),
        dispatched = Event::core("de_src_op_disp.all", 0x07aa),
        retired = Event::core("ex_ret_ops", 0x00c1),
        frontend_slots = Event::core("de_no_dispatch_per_slot.no_ops_from_frontend", 0x1_0000_01a0),
        backend_slots = Event::core("de_no_dispatch_per_slot.backend_stalls", 0x1_0000_1ea0),
        sibling_slots = Event::core("de_no_dispatch_per_slot.smt_contention", 0x1_0000_60a0),
        microcode = Event::core("ex_ret_ucode_ops", 0x1_0000_00c2),
        mispredicts = Event::core("ex_ret_brn_misp", 0x00c3),
        load_stalls = Event::core("ex_no_retire.load_not_complete", 0xa2d6),
        stalls = Event::core("ex_no_retire.not_complete", 0x02d6),
        slots = "width * cycles",
        retiring = "retired / slots",
        bad_speculation = "(dispatched - retired) / slots",
        frontend_bound = "frontend_slots / slots",
        backend_bound = "backend_slots / slots",
        smt_contention = "sibling_slots / slots",
        accounted = "retiring + bad_speculation + frontend_bound + backend_bound + smt_contention",
        heavy_operations = "microcode / slots",
        branch_mispredicts = "bad_speculation * d_ratio(mispredicts, mispredicts + restarts)",
        fetch_latency = "starved / cycles",
        memory_bound = "backend_bound * d_ratio(load_stalls, stalls)",
    }
}
