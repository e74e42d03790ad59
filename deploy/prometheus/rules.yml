# docs/alarms.md says what to do about each. The daemon has debounced its own alarms, so those have no `for`.
groups:
  - name: stillwell
    rules:
      # Losing the daemon clears no alarm: an incident stands until a scrape of its site says otherwise,
      # or until the site has been gone from the targets for a day.
      - record: stillwell:incident:standing
        expr: >-
          stillwell_incident_info
          or (
            (stillwell:incident:standing unless on (site) up{job="stillwell"} == 1)
            and on (site) last_over_time(up{job="stillwell"}[1d])
          )

      - alert: StillwellSensorInconsistent
        expr: stillwell:incident:standing{alarm="sensor_inconsistent"} == 1
        labels: { severity: critical }
        annotations:
          summary: >-
            {{ $labels.site }}: {{ $labels.tag }} disagrees with the rest. It reads
            {{ with printf "last_over_time(stillwell_sensor_reading{instance=%q, sensor=%q}[1m])" $labels.instance $labels.tag | query }}
            {{- . | first | value | printf "%.5g" }}{{ else }}unknown{{ end }}, and
            {{ with printf "last_over_time(stillwell_sensor_expected{instance=%q, sensor=%q}[1m])" $labels.instance $labels.tag | query }}
            {{- . | first | value | printf "%.5g" }}{{ else }}unknown{{ end }} is expected.
          page: &page "{{ with $labels.url }}{{ . }}{{ else }}http://{{ $labels.instance }}/incident/{{ $labels.incident }}{{ end }}"

      - alert: StillwellDisplayMismatch
        expr: stillwell:incident:standing{alarm="display_mismatch"} == 1
        labels: { severity: critical }
        annotations:
          summary: >-
            {{ $labels.site }}: {{ $labels.tag }} reads
            {{ with printf "last_over_time(stillwell_display_field{instance=%q, tag=%q}[1m])" $labels.instance $labels.tag | query }}
            {{- . | first | value | printf "%.5g" }}{{ else }}unknown{{ end }}, but the HMI shows
            {{ with printf "last_over_time(stillwell_display_shown{instance=%q, tag=%q}[1m])" $labels.instance $labels.tag | query }}
            {{- . | first | value | printf "%.5g" }}{{ else }}unknown{{ end }}.
          page: *page

      - alert: StillwellProcessMismatch
        expr: stillwell:incident:standing{alarm="process_mismatch"} == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.site }}: the plant departs from its model, and no sensor explains it"
          page: *page

      - alert: StillwellBlind
        expr: stillwell:incident:standing{alarm="blind"} == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.site }}: nothing is being checked"
          page: *page

      - alert: StillwellReadingsMissing
        expr: stillwell:incident:standing{alarm=~"instrument_fault|link_lost"} == 1
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.site }}: {{ $labels.alarm }}"
          page: *page

      - alert: StillwellDisplayUnread
        expr: last_over_time(stillwell_display_unread_tags[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.site }}: what the HMI shows cannot be read, so it is not being checked"

      - alert: StillwellDaemonSilent
        expr: up{job="stillwell"} == 0 or stillwell_healthy == 0 or absent(up{job="stillwell"})
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.site }}: the daemon is down or stuck, so its estimates are not live"

      - alert: StillwellModelNoLongerFits
        expr: last_over_time(stillwell_model_fit_ratio[1h]) > 2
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
        expr: last_over_time(stillwell_archive_fault[5m]) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.site }}: readings are not being archived; check the disk"

      - alert: StillwellReloadFailed
        expr: last_over_time(stillwell_reload_failed[5m]) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.site }}: the last reload was refused; see the log before the next restart"

      - alert: StillwellCertificateEnding
        expr: last_over_time(stillwell_certificate_expiry_timestamp_seconds[1h]) - time() < 30 * 86400
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.site }}: {{ $labels.file }} ends within 30 days, and OPC UA with it"
