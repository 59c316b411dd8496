# Needs the Prometheus Operator's ServiceMonitor resource, and Prometheus in the namespace `monitoring`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - monitoring.yaml
