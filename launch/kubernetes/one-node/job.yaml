apiVersion: batch/v1
kind: Job
metadata:
  name: msda-train
  labels: {app.kubernetes.io/name: msda, app.kubernetes.io/component: train}
spec:
  backoffLimit: 4
  # Both come from ../settings/pod.yaml.
  podFailurePolicy: {}
  template: {}
