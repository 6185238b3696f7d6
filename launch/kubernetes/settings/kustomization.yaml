# The one file to edit. Then, for any folder beside this one:  kubectl apply -k FOLDER
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [pod.yaml]

images:
  - name: msda-dist
    newName: registry.example.com/msda-dist
    newTag: "0.1.0"

configMapGenerator:
  - name: settings
    options:
      # Its values are copied into the jobs; it is not sent to the cluster.
      annotations: {config.kubernetes.io/local-config: "true"}
    literals:
      # It is in every object's name, and is $NAME below. A Job cannot be changed once it is
      # applied, so give each run its own: up to 25 small letters, digits and dashes.
      - name=sketch
      # A PersistentVolumeClaim, mounted at /data. Several nodes need ReadWriteMany.
      - claim=msda-data
      - nodes=2
      # What each node's pod gets. With gpus=0 it trains on CPUs.
      - gpus=8
      - cpus=32
      - memory=64Gi
      # The node's own disk holds the cache of shards from a bucket. A pod whose cache passes
      # `disk` is evicted, so keep that above cache_gb.
      - cache_gb=20
      - disk=30Gi
      # These are read by a shell, so quote a value that has spaces.
      - build_args=/data/images --out /data/shards
      - train_args=pacs-small data.root=/data/shards data.target=sketch run.dir=/data/runs/$NAME
      # For a study on CPUs, take out engine.device=cuda.
      - study_command=msda tune pacs --out /data/studies/$NAME data.root=/data/shards address=auto
        engine.device=cuda storage.cache_dir=/cache storage.cache_gb=$CACHE_GB

# Who the pods run as, and where. Any other field of a pod can go here too.
patches:
  - patch: |-
      apiVersion: v1
      kind: PodTemplate
      metadata: {name: pod}
      template:
        spec:
          serviceAccountName: default
          # imagePullSecrets: [{name: my-registry}]
          # nodeSelector: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
          # To reserve the cache's room on the node. Under Kueue, the queue must cover the resource.
          # containers: [{name: node, resources: {requests: {ephemeral-storage: 30Gi}}}]
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}

# To wait in a Kueue queue:
# labels:
#   - pairs: {kueue.x-k8s.io/queue-name: my-queue}

replacements:
  - path: replacements.yaml
