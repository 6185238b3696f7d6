apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [service.yaml, job.yaml]
components: [../settings]
