apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [rayjob.yaml]
components: [../settings]
