# Where each setting goes.
- source: {kind: ConfigMap, name: settings, fieldPath: data.claim}
  targets:
    - select: {kind: Job}
      fieldPaths: ["spec.template.spec.volumes.[name=data].persistentVolumeClaim.claimName"]
    - select: {kind: JobSet}
      fieldPaths:
        - spec.replicatedJobs.0.template.spec.template.spec.volumes.[name=data].persistentVolumeClaim.claimName
    - select: {kind: RayJob}
      fieldPaths:
        - spec.rayClusterSpec.headGroupSpec.template.spec.volumes.[name=data].persistentVolumeClaim.claimName
        - spec.rayClusterSpec.workerGroupSpecs.0.template.spec.volumes.[name=data].persistentVolumeClaim.claimName
- source: {kind: ConfigMap, name: settings, fieldPath: data.study_command}
  targets:
    - select: {kind: RayJob}
      fieldPaths: [spec.entrypoint]
- source: {kind: ConfigMap, name: settings, fieldPath: data.build_args}
  targets:
    - select: {kind: Job, labelSelector: app.kubernetes.io/component=build}
      fieldPaths: ["spec.template.spec.containers.0.env.[name=ARGS].value"]
- source: {kind: ConfigMap, name: settings, fieldPath: data.train_args}
  targets:
    - select: {kind: Job, labelSelector: app.kubernetes.io/component=train}
      fieldPaths: ["spec.template.spec.containers.0.env.[name=ARGS].value"]
    - select: {kind: JobSet}
      fieldPaths:
        - spec.replicatedJobs.0.template.spec.template.spec.containers.0.env.[name=ARGS].value
- source: {kind: ConfigMap, name: settings, fieldPath: data.nodes}
  targets:
    - select: {kind: Job, name: msda-nodes}
      fieldPaths:
        - spec.completions
        - spec.parallelism
        - spec.template.spec.containers.0.env.[name=PET_NNODES].value
    - select: {kind: JobSet}
      fieldPaths:
        - spec.replicatedJobs.0.template.spec.completions
        - spec.replicatedJobs.0.template.spec.parallelism
        - spec.replicatedJobs.0.template.spec.template.spec.containers.0.env.[name=PET_NNODES].value
    - select: {kind: RayJob}
      fieldPaths:
        - spec.rayClusterSpec.workerGroupSpecs.0.replicas
        - spec.rayClusterSpec.workerGroupSpecs.0.minReplicas
        - spec.rayClusterSpec.workerGroupSpecs.0.maxReplicas
