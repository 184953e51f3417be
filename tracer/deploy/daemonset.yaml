# Follows every recovering PostgreSQL server on each node. `cargo xtask dist` builds the image: see docs/containers.md.
# The namespace must admit the `privileged` Pod Security level, for hostPID and hostPath.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: fadvise-trace
  labels:
    app.kubernetes.io/name: fadvise-trace
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: fadvise-trace
  template:
    metadata:
      labels:
        app.kubernetes.io/name: fadvise-trace
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9754"
    spec:
      hostPID: true
      automountServiceAccountToken: false
      # watch waits up to 40 s for a slow disk to take the end of its recordings.
      terminationGracePeriodSeconds: 45
      nodeSelector:
        kubernetes.io/os: linux
      # Database nodes are usually tainted. To run only on them, add their label to nodeSelector.
      tolerations:
        - operator: Exists
      containers:
        - name: watch
          image: localhost/fadvise-trace:0.2.0
          # The image must be on the node. If you push it to a registry, name it above and make this IfNotPresent.
          imagePullPolicy: Never
          command: [fadvise-trace, watch]
          # With `auto`, the probes are attached only while a standby is in trouble.
          args: ["--listen=0.0.0.0:9754", "--record-dir=/var/lib/fadvise-trace", "--keep=500MB"]
          ports:
            - name: metrics
              containerPort: 9754
          # It fails only when a restart helps. Missing evidence and a failing recording have alerts.
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            periodSeconds: 15
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 100m
              memory: 128Mi
            # No limit on CPU: the server could wait for a lock that a throttled tracer holds.
            limits:
              memory: 1Gi
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
              add: [BPF, PERFMON, SYS_PTRACE, DAC_READ_SEARCH]
            # The default profiles keep a container from other containers' processes.
            appArmorProfile:
              type: Unconfined
            seLinuxOptions:
              type: spc_t
          volumeMounts:
            - name: recordings
              mountPath: /var/lib/fadvise-trace
      volumes:
        - name: recordings
          hostPath:
            path: /var/lib/fadvise-trace
            type: DirectoryOrCreate
