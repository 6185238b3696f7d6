# Needs Kubeflow Trainer 2.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: msda-trainjob
  labels: {app.kubernetes.io/name: msda, app.kubernetes.io/component: train}
spec:
  runtimeRef: {apiGroup: trainer.kubeflow.org, kind: TrainingRuntime, name: msda-trainjob}
  trainer:
    numNodes: 2
    # That is for CPUs. With GPUs, the launcher starts a rank on each.
    numProcPerNode: 1
