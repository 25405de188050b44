# Example rules for `perfmon export`; see prometheus.md. Those that use time need `--bundle runtime`.
# Where a target has a label `node`, as in Kubernetes, Prometheus renames ours to `exported_node`.
groups:
  - name: perfmon
    rules:
      - record: node:perfmon_seconds_per_packet:rate5m
        expr: |
          sum without (worker) (rate(perfmon_node_busy_seconds_total[5m]))
            / sum without (worker) (rate(perfmon_node_timed_packets_total[5m]))

      - record: node:perfmon_packets_per_call:rate5m
        expr: |
          sum without (worker) (rate(perfmon_node_packets_total[5m]))
            / sum without (worker) (rate(perfmon_node_calls_total[5m]))

      - alert: PerfmonHostDown
        expr: perfmon_up == 0
        for: 2m
        annotations:
          summary: The dataplane {{ $labels.host }} at {{ $labels.instance }} does not answer on its socket.

      - alert: PerfmonExporterDown
        expr: up == 0 and on (job, instance) last_over_time(perfmon_up[1d])
        for: 2m
        annotations:
          summary: The exporter at {{ $labels.instance }} does not answer, so no other alert can fire for it.

      - alert: PerfmonNotMeasuring
        expr: perfmon_running == 0
        for: 15m
        annotations:
          summary: No bundle runs in the dataplane {{ $labels.host }} at {{ $labels.instance }}, so its counters stand still.

      - alert: PerfmonPacketsLost
        expr: increase(perfmon_lost_packets_total{kind!="dropped"}[5m]) > 0
        annotations:
          summary: The dataplane {{ $labels.host }} at {{ $labels.instance }} has {{ $labels.kind }} packets. `perfmon drops` says where.

      # Nodes drop stray packets on every network, and a firewall drops on purpose. Set the rate to suit yours.
      - alert: PerfmonPacketsDropped
        expr: rate(perfmon_lost_packets_total{kind="dropped"}[5m]) > 1000
        for: 5m
        annotations:
          summary: Nodes of the dataplane {{ $labels.host }} at {{ $labels.instance }} drop {{ $value | humanize }} packets a second. `perfmon drops` says why.

      # A worker is busy long before it is full, so this rests on its load.
      - alert: PerfmonWorkerSaturated
        expr: |
          rate(perfmon_worker_load_seconds_total[5m])
            / rate(perfmon_worker_load_known_seconds_total[5m]) > 0.9
        for: 5m
        annotations:
          summary: Worker {{ $labels.worker }} of the dataplane {{ $labels.host }} at {{ $labels.instance }} is at {{ $value | humanizePercentage }} of its capacity. `perfmon capacity` says which node limits it.

      # Smaller batches make each packet dearer, so a fall in load must not raise this.
      - alert: PerfmonNodeSlower
        expr: |
          node:perfmon_seconds_per_packet:rate5m / node:perfmon_seconds_per_packet:rate5m offset 1h > 1.2
            and node:perfmon_packets_per_call:rate5m > 0.9 * node:perfmon_packets_per_call:rate5m offset 1h
        for: 10m
        annotations:
          summary: A packet costs {{ or $labels.exported_node $labels.node }} {{ $value | humanize }} times what it did an hour ago, in the dataplane {{ $labels.host }} at {{ $labels.instance }}.

      - alert: PerfmonSamplesDropped
        expr: |
          sum without (node, exported_node) (rate(perfmon_node_dropped_samples_total[5m]))
            / sum without (node, exported_node) (rate(perfmon_node_calls_total[5m])) > 0.1
        for: 10m
        annotations:
          summary: Worker {{ $labels.worker }} of the dataplane {{ $labels.host }} at {{ $labels.instance }} is often preempted, or something else takes its counters.

      # Needs --stalls. It fires at once, since a stall is over before anyone could look.
      - alert: PerfmonWorkerStalls
        expr: increase(perfmon_worker_stalls_total[5m]) > 0
        annotations:
          summary: Worker {{ $labels.worker }} of the dataplane {{ $labels.host }} at {{ $labels.instance }} has stalled ({{ $labels.cause }}). `perfmon stalls` says when and where.

      # Needs --stalls too.
      - alert: PerfmonWorkerStuck
        expr: perfmon_worker_stuck == 1
        annotations:
          summary: Worker {{ $labels.worker }} of the dataplane {{ $labels.host }} at {{ $labels.instance }} is stuck, and forwards nothing. `perfmon stalls` says in which function.
