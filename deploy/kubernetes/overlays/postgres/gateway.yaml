apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: resurgo-gateway
spec:
  replicas: 3
  template:
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: resurgo
              app.kubernetes.io/component: gateway
