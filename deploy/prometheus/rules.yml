# docs/alarms.md says what to do about each. The daemon has debounced its own alarms, so those have no `for`.
groups:
  - name: stillwell
    rules:
      - alert: StillwellSensorInconsistent
        expr: stillwell_alarm_active{alarm="sensor_inconsistent"} == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.site }}: some readings disagree with the rest and with the model"

      - alert: StillwellProcessMismatch
        expr: stillwell_alarm_active{alarm="process_mismatch"} == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.site }}: the plant departs from its model, and no sensor explains it"

      - alert: StillwellDisplayMismatch
        expr: stillwell_display_mismatch == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.site }}: the HMI shows another value for {{ $labels.tag }} than the field gives"

      - alert: StillwellDisplayUnread
        expr: stillwell_display_unread_tags > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.site }}: what the HMI shows cannot be read, so it is not being checked"

      - alert: StillwellBlind
        expr: stillwell_alarm_active{alarm="blind"} == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.site }}: nothing is being checked"

      - alert: StillwellReadingsMissing
        expr: stillwell_alarm_active{alarm=~"instrument_fault|link_lost"} == 1
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.site }}: {{ $labels.alarm }}"

      - alert: StillwellDaemonSilent
        expr: up{job="stillwell"} == 0 or stillwell_healthy == 0 or absent(up{job="stillwell"})
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.site }}: the daemon is down or stuck, so its estimates are not live"

      - alert: StillwellModelNoLongerFits
        expr: stillwell_model_fit_ratio > 2
        for: 2d
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.site }}: the model has fitted badly for two days; learn it again"

      - alert: StillwellJournalFault
        expr: stillwell_journal_fault == 1
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.site }}: alarms are not being recorded; check the disk"

      - alert: StillwellArchiveFault
        expr: stillwell_archive_fault == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.site }}: readings are not being archived; check the disk"

      - alert: StillwellReloadFailed
        expr: stillwell_reload_failed == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.site }}: the last reload was refused; see the log before the next restart"
