# Any replica answers for all of them, so scrape the service and not its pods.
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: turncue
    scrape_interval: 15s
    # One of the server's tokens. Not the server's own secret, whose whole list Prometheus would send as one.
    authorization: {credentials_file: /etc/prometheus/secrets/turncue-scrape/token}
    static_configs:
      - targets: [turncue-serve-svc.turncue.svc:8000]
