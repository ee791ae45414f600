# A starting point for Prometheus: put in your API's domain and your hosts. docs/monitoring.md explains it.
global:
  scrape_interval: 30s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: catnap-worker
    scheme: https
    metrics_path: /v1/metrics
    scrape_interval: 60s
    authorization: { credentials_file: catnap-operator-key }
    static_configs:
      - targets: [catnap.example.com]
  - job_name: catnap-host
    static_configs:
      - targets: ['127.0.0.1:9470']
  - job_name: catnap-tunnel
    static_configs:
      - targets: ['127.0.0.1:9471']
