apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: resurgo-coordinator
  labels:
    app.kubernetes.io/name: resurgo
spec:
  maxUnavailable: 1
  # A database outage makes every pod not ready, which must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: resurgo
      app.kubernetes.io/component: coordinator
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: resurgo-gateway
  labels:
    app.kubernetes.io/name: resurgo
spec:
  maxUnavailable: 1
  # A database outage makes every pod not ready, which must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: resurgo
      app.kubernetes.io/component: gateway
