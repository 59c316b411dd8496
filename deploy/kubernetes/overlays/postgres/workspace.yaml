# Needs a storage class that many nodes can mount and whose file locks work across them, such as NFSv4 or CephFS.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: resurgo-workspace
spec:
  accessModes: [ReadWriteMany]
