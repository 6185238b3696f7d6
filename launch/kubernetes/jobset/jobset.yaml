# Needs the JobSet controller, which makes the pods' Service and restarts them all after a crash.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: msda-set
  labels: {app.kubernetes.io/name: msda, app.kubernetes.io/component: train}
spec:
  failurePolicy:
    maxRestarts: 10
    # The Job's own policy fails it only for a fault in the input.
    rules:
      - {name: faultInTheInput, action: FailJobSet, onJobFailureReasons: [PodFailurePolicy]}
  network: {enableDNSHostnames: true, publishNotReadyAddresses: true}
  replicatedJobs:
    - name: node
      replicas: 1
      template:
        spec:
          completionMode: Indexed
          completions: 2
          parallelism: 2
          successPolicy:
            rules: [{succeededIndexes: "0"}]
          backoffLimit: 0
          # Both come from ../settings/pod.yaml.
          podFailurePolicy: {}
          template: {}
