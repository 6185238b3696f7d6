apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [job.yaml]
components: [../settings]
patches:
  - target: {kind: Job}
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: PET_STANDALONE, value: "1"}
