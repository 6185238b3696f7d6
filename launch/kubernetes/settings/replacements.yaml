# Where each setting goes: first into the pod, and then the pod into the jobs.
- source: {kind: ConfigMap, name: settings, fieldPath: data.claim}
  targets:
    - select: {kind: PodTemplate}
      fieldPaths: ["template.spec.volumes.[name=data].persistentVolumeClaim.claimName"]
- source: {kind: ConfigMap, name: settings, fieldPath: data.gpus}
  targets:
    - select: {kind: PodTemplate}
      fieldPaths:
        - template.spec.containers.0.env.[name=GPUS].value
        - template.spec.containers.0.resources.limits.[nvidia.com/gpu]
    - select: {kind: RayJob}
      fieldPaths: [spec.rayClusterSpec.workerGroupSpecs.0.rayStartParams.num-gpus]
- source: {kind: ConfigMap, name: settings, fieldPath: data.cpus}
  targets:
    - select: {kind: PodTemplate}
      fieldPaths: [template.spec.containers.0.resources.requests.cpu]
    - select: {kind: RayJob}
      fieldPaths: [spec.rayClusterSpec.workerGroupSpecs.0.rayStartParams.num-cpus]
- source: {kind: ConfigMap, name: settings, fieldPath: data.memory}
  targets:
    - select: {kind: PodTemplate}
      fieldPaths: [template.spec.containers.0.resources.requests.memory]
- source: {kind: ConfigMap, name: settings, fieldPath: data.disk}
  targets:
    - select: {kind: PodTemplate}
      fieldPaths: ["template.spec.volumes.[name=shard-cache].emptyDir.sizeLimit"]
- source: {kind: ConfigMap, name: settings, fieldPath: data.cache_gb}
  targets:
    - select: {kind: PodTemplate}
      fieldPaths: ["template.spec.containers.0.env.[name=CACHE_GB].value"]
- source: {kind: ConfigMap, name: settings, fieldPath: data.train_args}
  targets:
    - select: {kind: PodTemplate}
      fieldPaths: ["template.spec.containers.0.env.[name=ARGS].value"]
- source: {kind: ConfigMap, name: settings, fieldPath: data.study_command}
  targets:
    - select: {kind: RayJob}
      fieldPaths: [spec.entrypoint]
- source: {kind: ConfigMap, name: settings, fieldPath: data.nodes}
  targets:
    - select: {kind: PodTemplate}
      fieldPaths: ["template.spec.containers.0.env.[name=NODES].value"]
    - select: {kind: Job, name: msda-nodes}
      fieldPaths:
        - spec.completions
        - spec.parallelism
    - select: {kind: JobSet}
      fieldPaths:
        - spec.replicatedJobs.0.template.spec.completions
        - spec.replicatedJobs.0.template.spec.parallelism
    - select: {kind: TrainJob}
      fieldPaths: [spec.trainer.numNodes]
    - select: {kind: RayJob}
      fieldPaths:
        - spec.rayClusterSpec.workerGroupSpecs.0.replicas
        - spec.rayClusterSpec.workerGroupSpecs.0.minReplicas
        - spec.rayClusterSpec.workerGroupSpecs.0.maxReplicas
- source: {kind: ConfigMap, name: settings, fieldPath: data.name}
  targets:
    - select: {kind: PodTemplate}
      fieldPaths: ["template.spec.containers.0.env.[name=NAME].value"]

- source: {kind: PodTemplate, fieldPath: template}
  targets:
    - select: {kind: Job}
      fieldPaths: [spec.template]
    - select: {kind: JobSet}
      fieldPaths: [spec.replicatedJobs.0.template.spec.template]
    - select: {kind: TrainingRuntime}
      fieldPaths: [spec.template.spec.replicatedJobs.0.template.spec.template]
    - select: {kind: RayJob}
      fieldPaths:
        - spec.submitterPodTemplate
        - spec.rayClusterSpec.headGroupSpec.template
        - spec.rayClusterSpec.workerGroupSpecs.0.template
- source: {kind: JobPolicy, fieldPath: podFailurePolicy}
  targets:
    - select: {kind: Job}
      fieldPaths: [spec.podFailurePolicy]
    - select: {kind: JobSet}
      fieldPaths: [spec.replicatedJobs.0.template.spec.podFailurePolicy]
    - select: {kind: TrainingRuntime}
      fieldPaths: [spec.template.spec.replicatedJobs.0.template.spec.podFailurePolicy]
- source: {kind: ConfigMap, name: settings, fieldPath: data.build_args}
  targets:
    - select: {kind: Job, name: msda-build}
      fieldPaths: ["spec.template.spec.containers.0.env.[name=ARGS].value"]

# An index past the end appends the name.
- source: {kind: ConfigMap, name: settings, fieldPath: data.name}
  targets:
    - select: {kind: TrainJob}
      fieldPaths: [spec.runtimeRef.name]
      options: {delimiter: "-", index: 2}
    - select: {kind: Service}
      fieldPaths: ["spec.selector.[batch.kubernetes.io/job-name]"]
      options: {delimiter: "-", index: 2}
    - select: {labelSelector: app.kubernetes.io/name=msda}
      fieldPaths: [metadata.name]
      options: {delimiter: "-", index: 2}
