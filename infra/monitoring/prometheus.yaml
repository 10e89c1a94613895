# Any replica answers for all of them, so scrape the service and not its pods.
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: turncue
    scrape_interval: 15s
    authorization: {credentials_file: /etc/prometheus/secrets/turncue-token/token}
    static_configs:
      - targets: [turncue-serve-svc.turncue.svc:8000]
