# Each Service's name becomes its `job`, which the alerts and the dashboard select on.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: resurgo
  labels:
    app.kubernetes.io/name: resurgo
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: resurgo
  endpoints:
    - port: http
      interval: 15s
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: resurgo-metrics
  labels:
    app.kubernetes.io/name: resurgo
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: resurgo
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - port: http
