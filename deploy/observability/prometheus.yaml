# For compose.yaml. Elsewhere, keep the job names: the alerts and the dashboard select on them.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yaml

scrape_configs:
  - job_name: resurgo-coordinator
    static_configs:
      - targets: ["coordinator:7413"]
  - job_name: resurgo-gateway
    static_configs:
      - targets: ["gateway:7412"]
