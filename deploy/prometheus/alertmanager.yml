# One incident is one message, however many sensors it names. Put your own receiver in place of the webhook.
route:
  receiver: operators
  group_by: [site, alertname, incident]
  group_wait: 15s # so that sensors that are named together come together
  group_interval: 15m
  repeat_interval: 12h

receivers:
  - name: operators
    webhook_configs:
      - url: http://127.0.0.1:9411/alerts

# While nothing is read, each lost link is no further news.
inhibit_rules:
  - source_matchers: ['alertname="StillwellBlind"']
    target_matchers: ['alertname="StillwellReadingsMissing"']
    equal: [site]
