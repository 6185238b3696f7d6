apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [rayjob.yaml]
components: [../settings]
patches:
  - target: {kind: RayJob}
    patch: |-
      # KubeRay writes the commands.
      - op: remove
        path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/containers/0/command
      - op: remove
        path: /spec/rayClusterSpec/headGroupSpec/template/spec/containers/0/command
      - op: remove
        path: /spec/submitterPodTemplate/spec/containers/0/command
      - op: replace
        path: /spec/rayClusterSpec/headGroupSpec/template/spec/containers/0/resources
        value: {requests: {cpu: "2", memory: 8Gi}}
      - op: replace
        path: /spec/submitterPodTemplate/spec/containers/0/resources
        value: {requests: {cpu: 500m, memory: 1Gi}}
