use perfmon_plugin::bundle::{Column, Event, Kind, Rows};
use perfmon_plugin::machine::{Cpu, CpuId};

perfmon_plugin::bundle! {
    pub fn bundle() {
        name: "idle",
        title: "idle time of each CPU and each worker",
        types: [Kind::System],
        rows: Rows::Cpu,
        legend: "A polling worker never lets its CPU sleep: its headroom is % Polling Idle.",
        columns: [
            Column::new("lpm_idle", "% CPU Idle", "100 * d_ratio(max(0, tsc - mperf), tsc)")
                .share()
                .about("For a CPU: the share of wall time that it slept, in C1 or deeper.")
                .high("The CPU has little to run."),
            Column::new("polling_idle", "% Polling Idle", "100 * (1 - busy_share)")
                .share()
                .about("For a worker: the share of its time that it was not busy with packets.")
                .high("The worker has time to spare. Near 0 it may still have room, since its batches can grow: see `perfmon capacity`."),
        ],
    }
    on "x86" if |cpu: &Cpu| matches!(cpu.id, CpuId::X86 { .. }) => {
        tsc = Event::named("tsc", "msr", 0),
        mperf = Event::named("mperf", "msr", 2),
    }
}
