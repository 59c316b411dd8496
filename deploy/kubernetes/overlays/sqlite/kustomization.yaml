# One coordinator with SQLite on a volume, and one gateway.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: resurgo

resources:
  - ../../base
  - database.yaml

patches:
  - path: coordinator.yaml
