# The pod of every job, which each folder then fits to its needs. It passes Pod Security `restricted`.
apiVersion: v1
kind: PodTemplate
metadata:
  name: pod
  annotations: {config.kubernetes.io/local-config: "true"}
template:
  metadata:
    labels: {app.kubernetes.io/name: msda}
  spec:
    restartPolicy: Never
    # Two steps and a save must fit in the launcher's shutdown time (90 s), and that in this.
    terminationGracePeriodSeconds: 120
    automountServiceAccountToken: false
    securityContext:
      runAsNonRoot: true
      runAsUser: 10001
      fsGroup: 10001
      fsGroupChangePolicy: OnRootMismatch
      seccompProfile: {type: RuntimeDefault}
    containers:
      - name: node
        image: msda-dist
        # With exec, SIGTERM reaches the launcher. It reads torchrun's options from PET_ variables.
        command:
          - sh
          - -c
          - >-
            OMP_NUM_THREADS=$((GPUS ? 1 : CPUS)) exec msda launch --gpus=$GPUS --outage-status=75
            storage.cache_dir=/cache storage.cache_gb=$CACHE_GB $(ARGS)
        # So ./runs is on the volume, and with it the default MLflow store.
        workingDir: /data
        env:
          - {name: ARGS, value: from-settings}
          - {name: NAME, value: from-settings}
          - {name: NODES, value: "1"}
          - {name: GPUS, value: "0"}
          # Otherwise torch would start a thread for each of the node's cores.
          - {name: CPUS, valueFrom: {resourceFieldRef: {resource: requests.cpu}}}
          - {name: CACHE_GB, value: "0"}
          # Pretrained weights, cached features and compiled code outlive the pod.
          - {name: XDG_CACHE_HOME, value: /data/cache}
          - {name: TORCHINDUCTOR_CACHE_DIR, value: /data/cache/inductor}
          - {name: TRITON_CACHE_DIR, value: /data/cache/triton}
          # A new node may take this many seconds to start and to pull the image.
          - {name: PET_RDZV_CONF, value: timeout=3600}
          # Or Ray's head tells Ray's makers that usage statistics are off.
          - {name: RAY_USAGE_STATS_REPORT_URL, value: "off"}
        # Optional: variables such as AWS_ACCESS_KEY_ID and MLFLOW_TRACKING_URI.
        envFrom:
          - secretRef: {name: msda-environment, optional: true}
        resources:
          # A Kueue queue never admits a pod that requests what the queue does not cover.
          requests: {cpu: "1", memory: from-settings}
          limits: {nvidia.com/gpu: "0"}
        securityContext:
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
          - {name: data, mountPath: /data}
          - {name: shard-cache, mountPath: /cache}
          - {name: shared-memory, mountPath: /dev/shm}
    volumes:
      - {name: data, persistentVolumeClaim: {claimName: from-settings}}
      - {name: shard-cache, emptyDir: {sizeLimit: from-settings}}
      - {name: shared-memory, emptyDir: {medium: Memory, sizeLimit: 16Gi}}
---
# What a pod's end means for its Job.
apiVersion: local/v1
kind: JobPolicy
metadata:
  name: policy
  annotations: {config.kubernetes.io/local-config: "true"}
podFailurePolicy:
  rules:
    # The pod was evicted or pre-empted. That costs no retry.
    - action: Ignore
      onPodConditions: [{type: DisruptionTarget, status: "True"}]
    # A fault in the input, which another try would meet again.
    - action: FailJob
      onExitCodes: {operator: In, values: [2]}
    # It was told to stop, or lost a peer. A crash (1) and an outage (75) each cost a retry.
    - action: Ignore
      onExitCodes: {operator: In, values: [3]}
