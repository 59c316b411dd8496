# Two coordinators, of which one stands by, and three gateways. You bring the PostgreSQL.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: resurgo

resources:
  - ../../base
  - disruption-budgets.yaml

components:
  - ../../components/monitoring

patches:
  - path: coordinator.yaml
  - path: gateway.yaml
  - path: workspace.yaml
