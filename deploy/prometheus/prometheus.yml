global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [rules.yml]

alerting:
  alertmanagers:
    - static_configs: [{ targets: ["alertmanager:9093"] }]

scrape_configs:
  # The rules and the dashboard need this job name, and a `site` label on each daemon.
  - job_name: stillwell
    static_configs:
      - targets: ["daemon:9410"]
        labels: { site: ten-tanks }
