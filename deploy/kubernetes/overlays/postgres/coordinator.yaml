apiVersion: apps/v1
kind: Deployment
metadata:
  name: resurgo-coordinator
spec:
  replicas: 2
  template:
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: resurgo
              app.kubernetes.io/component: coordinator
      containers:
        - name: coordinator
          env:
            - name: RESURGO_COORDINATOR__DATABASE_URL
              valueFrom:
                secretKeyRef:
                  name: resurgo-database
                  key: url
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            - name: RESURGO_COORDINATOR__ADVERTISE_URL
              value: http://$(POD_IP):7411
