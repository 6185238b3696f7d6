apiVersion: batch/v1
kind: Job
metadata:
  name: msda-build
  labels: {app.kubernetes.io/name: msda, app.kubernetes.io/component: build}
spec:
  backoffLimit: 2
  # Both come from ../settings/pod.yaml.
  podFailurePolicy: {}
  template: {}
