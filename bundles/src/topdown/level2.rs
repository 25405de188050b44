use perfmon_plugin::bundle::Kind;

use super::{
    SUM_CHECK, backend_bound, bad_speculation, category, counted, frontend_bound, retiring,
    smt_contention,
};

perfmon_plugin::bundle! {
    pub fn bundle() {
        name: "topdown",
        title: "Top-down Microarchitecture Analysis Level 1 & 2",
        types: [Kind::Node, Kind::Thread],
        legend: "Shares of the issue slots. On AMD, SMT is the sibling thread's.\n\
                 Retiring (RT): Heavy Operations (HO), Light Operations (LO).\n\
                 Bad Speculation (BS): Branch Mispredicts (BM), Machine Clears (MC).\n\
                 FrontEnd bound (FE): Fetch Latency (FL), Fetch Bandwidth (FB).\n\
                 BackEnd bound (BE): Memory Bound (MB), Core Bound (CB).",
        columns: [
            retiring("% RT"),
            bad_speculation("% BS"),
            frontend_bound("% FE"),
            backend_bound("% BE"),
            category("heavy_operations", "% RT.HO")
                .about("Retiring slots of instructions with several micro-operations; on AMD, of microcode.")
                .high("String moves, gathers, divisions or assists."),
            category("light_operations", "% RT.LO")
                .about("The rest of the retiring slots, at least 0.")
                .high("Plain work: vector instructions may do it in fewer slots."),
            category("branch_mispredicts", "% BS.BM")
                .about("Slots lost to mispredicted branches.")
                .high("Sort packets by kind, or compute without a branch."),
            category("machine_clears", "% BS.MC")
                .about("Slots lost to other flushes of the pipeline.")
                .high("Another core writes data that this one reads, or loads overtake stores."),
            category("fetch_latency", "% FE.FL")
                .about("Slots of cycles in which the front end delivered nothing.")
                .high("Instruction cache or TLB misses, or restarts after branches."),
            category("fetch_bandwidth", "% FE.FB")
                .about("Slots of cycles in which the front end delivered too little.")
                .high("Many taken branches, or loops that overflow the micro-operation cache."),
            category("memory_bound", "% BE.MB")
                .about("Slots that waited for loads and stores; on Atom cores, for any full resource.")
                .high("Prefetch earlier, or shrink the working set."),
            category("core_bound", "% BE.CB")
                .about("The rest of the back end's slots.")
                .high("Long dependency chains or a busy port: work on several packets at once."),
            smt_contention(),
        ],
        check: SUM_CHECK,
        variants: counted(),
    }
}
