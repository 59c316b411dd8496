apiVersion: apps/v1
kind: Deployment
metadata:
  name: resurgo-coordinator
spec:
  # A second coordinator on the same file is refused, so the old one must go first.
  strategy:
    type: Recreate
  template:
    spec:
      volumes:
        - name: home
          emptyDir: null
          persistentVolumeClaim:
            claimName: resurgo-database
