apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [runtime.yaml, trainjob.yaml]
components: [../settings]
# A TrainJob is refused unless its runtime exists, and Kustomize would sort it first.
sortOptions: {order: fifo}
