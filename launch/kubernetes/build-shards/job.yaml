apiVersion: batch/v1
kind: Job
metadata:
  name: msda-build-shards
  labels: {app.kubernetes.io/name: msda, app.kubernetes.io/component: build}
spec:
  backoffLimit: 2
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      # A fault in the input, which another try would meet again.
      - action: FailJob
        onExitCodes: {operator: In, values: [2]}
  template:
    spec:
      restartPolicy: Never
      securityContext: {runAsNonRoot: true, fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: build
          image: msda-dist
          command: [sh, -c, exec msda shards build --workers 8 $(ARGS)]
          env:
            - {name: ARGS, value: from-settings}
          resources:
            requests: {cpu: "8", memory: 16Gi}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: from-settings}}
