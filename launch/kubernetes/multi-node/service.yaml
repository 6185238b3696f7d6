# Gives pod 0 the name msda-nodes-0.msda-nodes, at which the others find it.
apiVersion: v1
kind: Service
metadata:
  name: msda-nodes
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {batch.kubernetes.io/job-name: msda-nodes}
  ports:
    - {name: rendezvous, port: 29500}
