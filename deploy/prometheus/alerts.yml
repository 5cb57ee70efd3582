groups:
  - name: truenear
    rules:
      - alert: TruenearDown
        expr: up{job=~".*truenear.*"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."

      - alert: TruenearNotReady
        expr: truenear_ready == 0
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} is up, but is not serving. Its /readyz says why."

      - alert: TruenearRestarting
        expr: changes(process_start_time_seconds[30m]) > 2 and on (job, instance) truenear_ready
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} keeps restarting. It exits when it loses a device; see its log."

      - alert: TruenearCollectionFailed
        expr: truenear_collections_failed > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot serve {{ $value }} of its collections. GET /v1/collections says why."

      - alert: TruenearServerErrors
        expr: >-
          sum without (protocol, route, status) (rate(truenear_request_errors_total{status=~"500|503|Internal|DataLoss|Unavailable"}[5m]))
          / sum without (protocol, route) (rate(truenear_requests_total[5m])) > 0.01
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} fails {{ $value | humanizePercentage }} of its requests."

      - alert: TruenearShedding
        expr: >-
          sum without (protocol, route, status) (rate(truenear_request_errors_total{status=~"429|507|ResourceExhausted"}[5m]))
          / sum without (protocol, route) (rate(truenear_requests_total[5m])) > 0.01
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} refuses {{ $value | humanizePercentage }} of its requests for lack of time or room."

      - alert: TruenearSlowQueue
        expr: histogram_quantile(0.99, rate(truenear_queue_wait_seconds_bucket[5m])) > 0.1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Searches on {{ $labels.instance }} wait {{ $value | humanizeDuration }} for {{ $labels.device }}."

      - alert: TruenearSlowCommits
        expr: histogram_quantile(0.99, rate(truenear_commit_duration_seconds_bucket[5m])) > 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Commits on {{ $labels.instance }} take {{ $value | humanizeDuration }}. Look at its disk."

      - alert: TruenearFullPrecisionScans
        expr: rate(truenear_fallback_queries_total[15m]) / rate(truenear_queries_total[15m]) > 0.05
        for: 30m
        labels:
          severity: info
        annotations:
          summary: "{{ $value | humanizePercentage }} of queries on {{ $labels.instance }} take the slow scan. Look for duplicate vectors."

      - alert: TruenearDeviceMemoryLow
        # A card that can spill is meant to be full.
        expr: |
          truenear_device_memory_row_bytes / truenear_device_memory_budget_bytes > 0.8
            unless on (instance) truenear_host_memory_budget_bytes > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Rows fill {{ $value | humanizePercentage }} of {{ $labels.device }} on {{ $labels.instance }}."

      - alert: TruenearHostMemoryLow
        expr: truenear_host_memory_used_bytes / truenear_host_memory_budget_bytes > 0.8
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Spilled rows fill {{ $value | humanizePercentage }} of --host-memory on {{ $labels.instance }}."

      - alert: TruenearCpuScans
        expr: truenear_tier_host_bytes{tier="host"} > 0
        for: 30m
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} has no room for some rows' codes, so the CPU scans them."

      - alert: TruenearDiskLow
        expr: truenear_disk_used_bytes / truenear_disk_budget_bytes > 0.85
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The data of {{ $labels.instance }} fills {{ $value | humanizePercentage }} of its room."

      - alert: TruenearDiskFull
        expr: truenear_disk_full == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} refuses writes for lack of disk space."

      - alert: TruenearErasureLate
        expr: truenear_garbage_age_seconds > truenear_erase_after_seconds
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} still holds data that was deleted {{ $value | humanizeDuration }} ago."

      - alert: TruenearWrongKeys
        expr: rate(truenear_refusals_total{reason="key"}[5m]) > 1
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "Something keeps calling {{ $labels.instance }} without a valid key."
