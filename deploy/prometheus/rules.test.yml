# promtool test rules rules.test.yml
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: each alarm of the daemon fires its alert, and only while it is active
    interval: 1m
    input_series:
      - { series: 'up{job="stillwell", site="a"}', values: 1x20 }
      - { series: 'stillwell_incident_info{site="a", incident="7", alarm="sensor_inconsistent"}', values: _ 1 stale }
      - { series: 'stillwell_incident_info{site="a", incident="7", alarm="process_mismatch"}', values: _ 1 stale }
      - { series: 'stillwell_incident_info{site="a", incident="7", alarm="blind"}', values: _ 1 stale }
      - { series: 'stillwell_incident_info{site="a", incident="7", alarm="link_lost"}', values: _ 1 stale }
      - { series: 'stillwell_journal_fault{site="a"}', values: 0 1 0x18 }
      - { series: 'stillwell_reload_failed{site="a"}', values: 0x2 1x18 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 5m, exp_samples: [] }
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples:
          - { labels: '{alertname="StillwellSensorInconsistent"}', value: 1 }
          - { labels: '{alertname="StillwellProcessMismatch"}', value: 1 }
          - { labels: '{alertname="StillwellBlind"}', value: 1 }
          - { labels: '{alertname="StillwellReadingsMissing"}', value: 1 }
          - { labels: '{alertname="StillwellJournalFault"}', value: 1 }
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{ labels: '{alertname="StillwellReloadFailed"}', value: 1 }]

  - name: an alarm stands while its daemon is unreachable or has no pod, and one that had cleared stays so
    interval: 1m
    input_series:
      - { series: 'up{job="stillwell", site="a"}', values: 1x4 0x60 stale _x30 1x10 }
      - { series: 'stillwell_incident_info{site="a", incident="7", alarm="sensor_inconsistent"}', values: 1x4 stale }
      - { series: 'stillwell_incident_info{site="a", incident="6", alarm="process_mismatch"}', values: 1x2 stale }
    promql_expr_test:
      - expr: &standing count by (incident) (ALERTS{incident!=""})
        eval_time: 60m
        exp_samples: [{ labels: '{incident="7"}', value: 1 }]
      - { expr: *standing, eval_time: 90m, exp_samples: [{ labels: '{incident="7"}', value: 1 }] }
      - { expr: *standing, eval_time: 100m, exp_samples: [] }

  - name: a certificate's end is announced a month before
    interval: 30m
    input_series:
      - { series: 'stillwell_certificate_expiry_timestamp_seconds{site="a", file="ours"}', values: 2599200x10 }
    promql_expr_test:
      - { expr: &ending 'count(ALERTS{alertname="StillwellCertificateEnding"})', eval_time: 1h, exp_samples: [] }
      - { expr: *ending, eval_time: 3h, exp_samples: [{ labels: "{}", value: 1 }] }

  - name: a daemon that is down or stuck is silent
    interval: 1m
    input_series:
      - { series: 'up{job="stillwell", site="down"}', values: 1 0x5 }
      - { series: 'up{job="stillwell", site="stuck"}', values: 1x6 }
      - { series: 'stillwell_healthy{job="stillwell", site="stuck"}', values: 1 0x5 }
      - { series: 'up{job="stillwell", site="well"}', values: 1x6 }
      - { series: 'stillwell_healthy{job="stillwell", site="well"}', values: 1x6 }
    promql_expr_test:
      - expr: count by (site) (ALERTS{alertname="StillwellDaemonSilent", alertstate="firing"})
        eval_time: 3m
        exp_samples: [{ labels: '{site="down"}', value: 1 }, { labels: '{site="stuck"}', value: 1 }]

  - name: a model is stale only once it has fitted badly for days, whatever one scrape misses
    interval: 5m
    input_series:
      - { series: 'stillwell_model_fit_ratio{site="stale"}', values: 2.5x400 stale 2.5x300 }
      - { series: 'stillwell_model_fit_ratio{site="incident"}', values: 4x280 1x420 }
    promql_expr_test:
      - expr: count by (site) (ALERTS{alertname="StillwellModelNoLongerFits", alertstate="firing"})
        eval_time: 49h
        exp_samples: [{ labels: '{site="stale"}', value: 1 }]
