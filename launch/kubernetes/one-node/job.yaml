apiVersion: batch/v1
kind: Job
metadata:
  name: msda-train
  labels: {app.kubernetes.io/name: msda, app.kubernetes.io/component: train}
spec:
  backoffLimit: 4
  podFailurePolicy:
    rules:
      # An eviction or pre-emption does not count against the limit.
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
  template:
    spec:
      restartPolicy: Never
      # Two steps and a save must fit in torchrun's shutdown time, and that in this.
      terminationGracePeriodSeconds: 120
      securityContext: {runAsNonRoot: true, fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: train
          image: msda-dist
          # With exec, SIGTERM reaches torchrun. It reads its flags from the PET_ variables.
          command: [sh, -c, exec torchrun --standalone -m msda_dist.train $(ARGS)]
          env:
            - {name: ARGS, value: from-settings}
            - {name: TORCH_ELASTIC_SHUTDOWN_TIMEOUT, value: "90"}
            - {name: PET_NPROC_PER_NODE, value: gpu}
          # Optional: variables such as AWS_ACCESS_KEY_ID and MLFLOW_TRACKING_URI.
          envFrom:
            - secretRef: {name: msda-environment, optional: true}
          resources:
            requests: {cpu: "32", memory: 64Gi}
            limits: {nvidia.com/gpu: 8}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: from-settings}}
        - {name: shared-memory, emptyDir: {medium: Memory, sizeLimit: 16Gi}}
