apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [job.yaml]
components: [../settings]
patches:
  - target: {kind: Job}
    patch: |-
      - op: replace
        path: /spec/template/spec/containers/0/command
        value: [sh, -c, exec msda shards build --workers $CPUS $(ARGS)]
      - {op: remove, path: /spec/template/spec/containers/0/resources/limits}
      # A build takes no signal as a request to stop, so its status 3 is an outage.
      - {op: remove, path: /spec/podFailurePolicy/rules/2}
