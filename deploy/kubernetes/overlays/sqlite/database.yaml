# SQLite's write-ahead log needs a block device, not a network file system.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: resurgo-database
  labels:
    app.kubernetes.io/name: resurgo
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 10Gi
