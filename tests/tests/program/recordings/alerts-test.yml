# For `promtool test rules`. Host a goes wrong in every way after 90 minutes; host b stays well.
# Target k has a label `node` of its own, and the exporter of c dies.
rule_files: [../../../../docs/prometheus-alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'perfmon_up{instance="a"}', values: 1+0x90 0+0x30}
      - {series: 'perfmon_up{instance="b"}', values: 1+0x120}
      - {series: 'perfmon_running{instance="a"}', values: 1+0x90 0+0x30}
      - {series: 'perfmon_running{instance="b"}', values: 1+0x120}
      - {series: 'perfmon_worker_seconds_total{instance="a",worker="w"}', values: 0+60x120}
      - {series: 'perfmon_node_busy_seconds_total{instance="a",worker="w",node="n"}', values: 0+30x90 2758+58x30}
      - {series: 'perfmon_worker_time_seconds_total{instance="a",worker="w",state="busy"}', values: 0+30x90 2758+58x30}
      - {series: 'perfmon_worker_time_seconds_total{instance="b",worker="w",state="empty_poll"}', values: 0+58x120}
      - {series: 'perfmon_node_timed_packets_total{instance="a",worker="w",node="n"}', values: 0+6000000x120}
      - {series: 'perfmon_node_packets_total{instance="a",worker="w",node="n"}', values: 0+6000000x120}
      - {series: 'perfmon_node_calls_total{instance="a",worker="w",node="n"}', values: 0+60000x120}
      - {series: 'perfmon_node_dropped_samples_total{instance="a",worker="w",node="n"}', values: 0+0x90 30000+30000x30}
      - {series: 'perfmon_worker_stalls_total{instance="a",worker="w",cause="slept"}', values: 0+0x116 1+0x3}
      - {series: 'perfmon_worker_stalls_total{instance="b",worker="w",cause="slept"}', values: 7+0x120}
      - {series: 'perfmon_worker_stuck{instance="a",worker="w"}', values: 0+0x117 1+0x2}
      - {series: 'perfmon_worker_stuck{instance="b",worker="w"}', values: 0+0x120}
      - {series: 'perfmon_lost_packets_total{instance="a",kind="missed"}', values: 0+0x116 900+0x3}
      - {series: 'perfmon_lost_packets_total{instance="a",kind="dropped"}', values: 0+0x90 600000+600000x30}
      - {series: 'perfmon_lost_packets_total{instance="b",kind="missed"}', values: 900+0x120}
      - {series: 'perfmon_lost_packets_total{instance="b",kind="dropped"}', values: 0+600x120}
      - {series: 'perfmon_node_calls_total{instance="k",node="m",worker="w",exported_node="n"}', values: 0+600x120}
      - {series: 'perfmon_node_dropped_samples_total{instance="k",node="m",worker="w",exported_node="n"}', values: 0+0x90 300+300x30}
      - {series: 'perfmon_worker_seconds_total{instance="k",node="m",worker="w"}', values: 0+60x120}
      - {series: 'perfmon_worker_time_seconds_total{instance="k",node="m",worker="w",state="busy"}', values: 0+30x90 2758+58x30}
      - {series: 'perfmon_up{instance="c"}', values: 1+0x90 stale}
      - {series: 'up{instance="c"}', values: 1+0x90 0+0x30}
      - {series: 'up{instance="another program"}', values: 0+0x120}
      # Twice the cost a packet, but in batches a tenth of the size.
      - {series: 'perfmon_worker_seconds_total{instance="b",worker="w"}', values: 0+60x120}
      - {series: 'perfmon_node_busy_seconds_total{instance="b",worker="w",node="n"}', values: 0+10x90 920+20x30}
      - {series: 'perfmon_node_timed_packets_total{instance="b",worker="w",node="n"}', values: 0+6000000x120}
      - {series: 'perfmon_node_packets_total{instance="b",worker="w",node="n"}', values: 0+6000000x120}
      - {series: 'perfmon_node_calls_total{instance="b",worker="w",node="n"}', values: 0+60000x90 6000000+600000x30}
      - {series: 'perfmon_node_dropped_samples_total{instance="b",worker="w",node="n"}', values: 0+1x120}
    promql_expr_test:
      - expr: ALERTS
        eval_time: 89m
        exp_samples: []
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 119m
        exp_samples:
          - {labels: '{alertname="PerfmonHostDown",instance="a"}', value: 1}
          - {labels: '{alertname="PerfmonNotMeasuring",instance="a"}', value: 1}
          - {labels: '{alertname="PerfmonWorkerSaturated",instance="a"}', value: 1}
          - {labels: '{alertname="PerfmonNodeSlower",instance="a"}', value: 1}
          - {labels: '{alertname="PerfmonSamplesDropped",instance="a"}', value: 1}
          - {labels: '{alertname="PerfmonWorkerStalls",instance="a"}', value: 1}
          - {labels: '{alertname="PerfmonWorkerStuck",instance="a"}', value: 1}
          - {labels: '{alertname="PerfmonPacketsLost",instance="a"}', value: 1}
          - {labels: '{alertname="PerfmonPacketsDropped",instance="a"}', value: 1}
          - {labels: '{alertname="PerfmonExporterDown",instance="c"}', value: 1}
          - {labels: '{alertname="PerfmonWorkerSaturated",instance="k"}', value: 1}
          - {labels: '{alertname="PerfmonSamplesDropped",instance="k"}', value: 1}
