# Kubeflow Trainer makes a JobSet from it, and sets the PET_ variables by which the nodes meet.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: msda-trainjob
  labels: {app.kubernetes.io/name: msda, trainer.kubeflow.org/framework: torch}
spec:
  mlPolicy: {torch: {}}
  template:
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
            metadata:
              labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}
            spec:
              completionMode: Indexed
              successPolicy:
                rules: [{succeededIndexes: "0"}]
              backoffLimit: 0
              # Both come from ../settings/pod.yaml.
              podFailurePolicy: {}
              template: {}
