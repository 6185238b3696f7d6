# Gives pod 0 the name msda-nodes-NAME-0.msda-nodes-NAME, at which the others find it.
apiVersion: v1
kind: Service
metadata:
  name: msda-nodes
  labels: {app.kubernetes.io/name: msda, app.kubernetes.io/component: train}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {batch.kubernetes.io/job-name: msda-nodes}
  ports:
    - {name: rendezvous, port: 29500}
