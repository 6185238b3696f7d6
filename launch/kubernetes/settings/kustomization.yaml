# The one file to edit. Then, for any folder beside this one:  kubectl apply -k FOLDER
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

images:
  - name: msda-dist
    newName: registry.example.com/msda-dist
    newTag: "0.1.0"

configMapGenerator:
  - name: settings
    options:
      # Its values are copied into the jobs below; it is not sent to the cluster.
      annotations: {config.kubernetes.io/local-config: "true"}
    literals:
      # A PersistentVolumeClaim, mounted at /data. Several nodes need ReadWriteMany.
      - claim=msda-data
      - nodes=2
      # These are read by a shell, so quote a value that has spaces.
      - build_args=/data/images --out /data/shards
      - train_args=pacs-small data.root=/data/shards data.target=sketch run.dir=/data/runs/sketch
      - study_command=msda tune pacs --out /data/studies/pacs data.root=/data/shards address=auto

replacements:
  - path: replacements.yaml
