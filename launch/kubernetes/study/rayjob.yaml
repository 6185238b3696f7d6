# It needs the KubeRay operator, which starts a Ray cluster, runs the study on its head, and ends it.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: msda-study
  labels: {app.kubernetes.io/name: msda, app.kubernetes.io/component: study}
spec:
  entrypoint: from-settings
  # A second attempt keeps the first one's trials.
  backoffLimit: 2
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    headGroupSpec:
      # With no CPUs to offer, the head runs no trial.
      rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
      template:
        spec:
          securityContext: {runAsNonRoot: true, fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch}
          containers:
            - name: head
              image: msda-dist
              # Or the head tells Ray's makers that usage statistics are off.
              env:
                - {name: RAY_USAGE_STATS_REPORT_URL, value: "off"}
              # Optional: variables such as AWS_ACCESS_KEY_ID and MLFLOW_TRACKING_URI.
              envFrom:
                - secretRef: {name: msda-environment, optional: true}
              resources:
                requests: {cpu: "2", memory: 8Gi}
              volumeMounts:
                - {name: data, mountPath: /data}
          volumes:
            - {name: data, persistentVolumeClaim: {claimName: from-settings}}
    workerGroupSpecs:
      - groupName: gpus
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {num-cpus: "32"}
        template:
          spec:
            terminationGracePeriodSeconds: 120
            securityContext: {runAsNonRoot: true, fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch}
            containers:
              - name: worker
                image: msda-dist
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
