# What both overlays share. Apply an overlay, not this: the base gives the coordinator no lasting storage.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

labels:
  - pairs:
      app.kubernetes.io/name: resurgo
    includeSelectors: true

resources:
  - namespace.yaml
  - coordinator.yaml
  - gateway.yaml
  - network-policy.yaml

# The name holds a hash of the content, so a changed config rolls the pods.
configMapGenerator:
  - name: resurgo-config
    files: [resurgo.toml]
