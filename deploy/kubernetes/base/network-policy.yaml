# Only Resurgo's own pods reach a coordinator. Gateways forward the admin API to it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: resurgo-coordinator
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/component: coordinator
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: resurgo
      ports:
        - port: grpc
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: resurgo-gateway
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/component: gateway
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              resurgo-client: "true"
      ports:
        - port: grpc
        - port: http
