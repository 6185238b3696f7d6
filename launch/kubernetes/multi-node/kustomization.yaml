apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [service.yaml, job.yaml]
components: [../settings]
patches:
  - target: {kind: Job}
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: PET_NNODES, value: $(NODES)}
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: PET_MASTER_ADDR, value: msda-nodes-$(NAME)-0.msda-nodes-$(NAME)}
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value:
          name: PET_NODE_RANK
          valueFrom:
            fieldRef:
              fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
replacements:
  - source: {kind: Service, fieldPath: metadata.name}
    targets:
      - select: {kind: Job}
        fieldPaths: [spec.template.spec.subdomain]
        options: {create: true}
