apiVersion: 1
providers:
  - { name: Stillwell, type: file, options: { path: /etc/grafana/dashboards } }
