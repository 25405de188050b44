//! POWER10's 108 metrics.

use crate::case::{Case, case};
use crate::cpus::{bundle, planner};

/// What perf's formulas give when each event counts 1000 + its code modulo 99991. Cycles and
/// instructions have the codes of PMC6 and PMC5, and `DCACHE_MISS_CPI` is a share of cycles.
#[rustfmt::skip]
const VALUES: [(&str, &str); 6] = [
    ("power10-cpi", "
        CYCLES_PER_INSTRUCTION=3.26301 DISPATCHED_CPI=2.30632 DISPATCHED_FLUSH_CPI=3.37124
        DISPATCHED_TRANSLATION_CPI=2.29969 DISPATCHED_IERAT_ONLY_MISS_CPI=2.80606
        DISPATCHED_ITLB_MISS_CPI=3.37145 DISPATCHED_IC_MISS_CPI=2.94765 DISPATCHED_IC_L2_CPI=2.30121
        DISPATCHED_IC_L3_CPI=1.90116 DISPATCHED_IC_L3MISS_CPI=0.709017 DISPATCHED_BR_MPRED_ICMISS_CPI=0.48686
        DISPATCHED_BR_MPRED_IC_L2_CPI=2.29975 DISPATCHED_BR_MPRED_IC_L3_CPI=2.80633
        DISPATCHED_BR_MPRED_IC_L3MISS_CPI=0.426115 DISPATCHED_BR_MPRED_CPI=0.568049
        DISPATCHED_HELD_CPI=0.709362 DISP_HELD_STALL_SYNC_CPI=2.18331 DISP_HELD_STALL_SCOREBOARD_CPI=3.37193
        DISP_HELD_STALL_ISSQ_FULL_CPI=1.10809 DISPATCHED_HELD_RENAME_CPI=1.76006
        DISPATCHED_HELD_STF_MAPPER_CPI=0.827745 DISPATCHED_HELD_XVFC_MAPPER_CPI=3.0891
        DISPATCHED_HELD_OTHER_CPI=2.29796 ISSUE_STALL_CPI=1.10802 EXECUTION_STALL_CPI=3.37138
        NTC_FLUSH_STALL_CPI=3.08924 FIN_AT_DISP_STALL_CPI=2.30079 BRU_STALL_CPI=0.567842
        SIMPLE_FX_STALL_CPI=3.37297 VSU_STALL_CPI=2.94758 TRANSLATION_STALL_CPI=2.29789
        DERAT_ONLY_MISS_STALL_CPI=0.426184 DERAT_DTLB_MISS_STALL_CPI=3.37186 LSU_STALL_CPI=2.80585
        LOAD_STALL_CPI=0.567704 DMISS_L2L3_STALL_CPI=2.29982 DMISS_L2L3_CONFLICT_STALL_CPI=0.426322
        DMISS_L2L3_NOCONFLICT_STALL_CPI=0.486722 DMISS_L3MISS_STALL_CPI=2.80613
        DMISS_L21_L31_STALL_CPI=0.827883 DMISS_LMEM_STALL_CPI=3.37304 DMISS_OFF_CHIP_STALL_CPI=2.80626
        DMISS_OFF_NODE_STALL_CPI=0.42646 TLBIEL_STALL_CPI=0.56798 LOAD_FINISH_STALL_CPI=0.486791
        STORE_STALL_CPI=3.37179 STORE_PIPE_STALL_CPI=0.827952 STORE_MISS_STALL_CPI=3.37241
        TLBIE_STALL_CPI=3.08917 PTESYNC_STALL_CPI=0.567773 COMPLETION_STALL_CPI=0.426391
        EXCEPTION_COMPLETION_STALL_CPI=3.3731 MEM_ECC_COMPLETION_STALL_CPI=3.37248
        STCX_COMPLETION_STALL_CPI=2.94772 LWSYNC_COMPLETION_STALL_CPI=0.82809
        HWSYNC_COMPLETION_STALL_CPI=0.567911 SPECIAL_COMPLETION_STALL_CPI=2.80599 DISPATCHED_FETCH_CPI=3.08903
        DISPATCHED_HELD_HALT_CPI=0.686777"),
    ("power10-general", "
        RUN_CYCLES_RATE=34.2111 DISPATCH_PER_INST_CMPL=1.11624 L2_LD_MISS_RATE=111.666
        L3_INST_MISS_RATE=337.974 IPC=0.306465 CYCLES_PER_COMPLETED_INSTRUCTIONS_SET=1.41494
        CYCLES_ATLEAST_ONE_INST_DISPATCHED=196.145 LOADS_PER_INST=2.30645 STORES_PER_INST=1.10864
        RUN_CPI=1.11631 RUN_IPC=0.895808 AVERAGE_COMPLETED_INSTRUCTION_SET_SIZE=0.433631
        INST_FIN_PER_CMPL=2.18289 EXEC_STALL_UNKOWN_CPI=0.709086 TAKEN_BRANCHES=48.5159
        L3_LD_MISS_RATE=337.987 BRANCHES_PER_INST=2.30134 LSU_PER_INST=3.37462 VSU_PER_INST=2.1822
        TLBIE_PER_INST=3.37414 STXC_PER_INST=3.08889 LARX_PER_INST=1.61847 PTESYNC_PER_INST=1.11003
        FX_PER_INST=2.30141 DL1_MISS_RELOADS=177.758 DCACHE_MISS_CPI=85.9981"),
    ("power10-others", "
        FLUSH_RATE=218.98 BR_MPRED_FLUSH_RATE=230.086 BRANCH_MISPREDICTION_RATE=2.18973
        L1_LD_MISS_RATIO=82.431 L1_LD_MISS_RATE=190.123 DTLB_MISS_RATE=337.98"),
    ("power10-translation", "
        DERAT_4K_MISS_RATE=54.505 DERAT_64K_MISS_RATE=280.82 DERAT_MISS_RATE=111.638
        DERAT_2M_MISS_RATE=54.5188 DERAT_16M_MISS_RATE=161.833 DERAT_4K_MISS_RATIO=0.48823
        DERAT_2M_MISS_RATIO=0.488353 DERAT_16M_MISS_RATIO=1.44962 DERAT_64K_MISS_RATIO=2.51545
        DERAT_MISS_RELOAD=302.747"),
    ("power10-dl1-reloads", "
        DL1_RELOAD_FROM_L2_MISS_RATE=111.666 DL1_RELOAD_FROM_L3_MISS_RATE=337.987
        DL1_RELOAD_FROM_L2_MISS=33.0411 DL1_RELOAD_FROM_L3_MISS=100.008"),
    ("power10-instruction-misses", "
        L1_INST_MISS_RATE=111.662 INST_FROM_L3_MISS=302.675 INST_FROM_L3_MISS_RATE=337.974"),
];

pub fn cases() -> Vec<Case> {
    let cases = VALUES.map(|(name, values)| {
        let values = values.split_whitespace();
        let values: Vec<_> = values.map(|pair| pair.split_once('=').unwrap()).collect();
        let plan = planner(bundle(name), "0x00800200").unwrap().plan().unwrap();
        assert_eq!(plan.definition.columns.len(), values.len(), "{name}");
        let row = plan.definition.columns.iter().map(|column| {
            let value = values.iter().find(|(metric, _)| *metric == column.name);
            value.expect(&column.name).1.parse::<f64>().unwrap()
        });
        let codes = plan.events.iter().map(|event| event.config);
        let counts = codes.map(|code| (code, 1000 + code as u32 % 99991));
        let (counts, row): (Vec<_>, Vec<_>) = (counts.collect(), row.collect());
        case(name, "0x00800200 0x00820200", &counts, &row)
    });
    cases.into()
}

#[test]
fn groups_are_as_few_as_the_pinned_counters_allow() {
    // Translation would fit two, but only with the page sizes apart from the misses that they divide.
    for ((name, _), groups) in VALUES.into_iter().zip([16, 8, 2, 3, 2, 1]) {
        let plan = planner(bundle(name), "0x00800200").unwrap().plan().unwrap();
        assert_eq!(plan.groups.len(), groups, "{name}");
        for group in &plan.groups {
            let counters = group.iter().map(|&e| plan.events[e].config >> 16);
            let counters: std::collections::BTreeSet<_> = counters.collect();
            assert_eq!(counters.len(), group.len(), "{name}: {group:?}");
        }
    }
}

#[test]
fn the_cpi_stack_is_one_tree_listed_from_its_root() {
    let columns = &bundle("power10-cpi").columns;
    let mut path = vec!["CYCLES_PER_INSTRUCTION"];
    assert_eq!((&*columns[0].name, &columns[0].parent), (path[0], &None));
    for column in &columns[1..] {
        let parent = column.parent.as_deref().expect(&column.name);
        let depth = path.iter().position(|&name| name == parent);
        path.truncate(depth.expect(&column.name) + 1);
        path.push(&column.name);
        if column.name == "DMISS_LMEM_STALL_CPI" {
            let causes = ["EXECUTION", "LSU", "LOAD", "DMISS_L3MISS", "DMISS_LMEM"];
            assert_eq!(path[1..], causes.map(|cause| format!("{cause}_STALL_CPI")));
        }
    }
}
