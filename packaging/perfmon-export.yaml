# The exporter on each node of a Kubernetes cluster; see docs/prometheus.md.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: perfmon-export
spec:
  selector:
    matchLabels: {app: perfmon-export}
  template:
    metadata:
      labels: {app: perfmon-export}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9793"}
    spec:
      # It finds each host's socket through /proc, so it needs no volume.
      hostPID: true
      automountServiceAccountToken: false
      containers:
        - name: export
          # Your own image, with the package installed in it.
          image: perfmon:0.1.0
          command: [perfmon, export, --all, --bundle, runtime, --listen, "0.0.0.0:9793"]
          ports:
            - {name: metrics, containerPort: 9793}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            capabilities:
              drop: [ALL]
              add: [DAC_OVERRIDE, SYS_PTRACE]
