apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [jobset.yaml]
components: [../settings]
patches:
  - target: {kind: JobSet}
    patch: |-
      - op: add
        path: /spec/replicatedJobs/0/template/spec/template/spec/containers/0/env/-
        value: {name: PET_NNODES, value: $(NODES)}
      - op: add
        path: /spec/replicatedJobs/0/template/spec/template/spec/containers/0/env/-
        value: {name: PET_MASTER_ADDR, value: msda-set-$(NAME)-node-0-0.msda-set-$(NAME)}
      - op: add
        path: /spec/replicatedJobs/0/template/spec/template/spec/containers/0/env/-
        value:
          name: PET_NODE_RANK
          valueFrom:
            fieldRef:
              fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
