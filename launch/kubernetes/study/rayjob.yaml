# Needs KubeRay 1.5.1 or later, which starts a Ray cluster and runs the study on its head.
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
  # The three templates come from ../settings/pod.yaml.
  submitterPodTemplate: {}
  rayClusterSpec:
    # Ray starts only with a token. KubeRay makes one if it is told this and the image's version.
    authOptions: {mode: token}
    rayVersion: "2.61.0"
    headGroupSpec:
      # The head runs no trial. A CUDA image would show it every GPU of its node.
      rayStartParams: {num-cpus: "0", num-gpus: "0", disable-usage-stats: "true"}
      template: {}
    workerGroupSpecs:
      - groupName: workers
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {num-cpus: "1", num-gpus: "0"}
        template: {}
