apiVersion: 1
providers:
  - name: Resurgo
    options:
      path: /etc/grafana/dashboards
