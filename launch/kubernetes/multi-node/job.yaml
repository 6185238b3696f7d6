# Needs no operator. When one pod is lost the others exit too, and all come back to continue.
apiVersion: batch/v1
kind: Job
metadata:
  name: msda-nodes
  labels: {app.kubernetes.io/name: msda, app.kubernetes.io/component: train}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  # Rank 0 writes the result. A pod that was lost after that would wait for it for ever.
  successPolicy:
    rules: [{succeededIndexes: "0"}]
  # A store's outage costs one for each node.
  backoffLimit: 16
  # Both come from ../settings/pod.yaml.
  podFailurePolicy: {}
  template: {}
