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

      - alert: TruenearBackupLate
        # It expects a backup each day, from any node, and is quiet if none was taken in the last week.
        expr: time() - max without (instance, pod) (max_over_time(truenear_snapshot_saved_timestamp_seconds[7d]) > 0) > 26 * 3600
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The last snapshot of {{ $labels.job }} was saved {{ $value | humanizeDuration }} ago."

      - alert: TruenearBackupFailing
        # For the chart's CronJob, through kube-state-metrics.
        expr: >-
          (
            kube_cronjob_status_last_schedule_time{cronjob=~".*truenear.*-backup"}
            unless kube_cronjob_status_last_successful_time >= kube_cronjob_status_last_schedule_time
          ) unless kube_cronjob_status_active > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The last run of {{ $labels.cronjob }} failed. Its pods' logs say why."

  - name: truenear-cluster
    rules:
      - alert: TruenearNoLeader
        expr: truenear_cluster_has_leader == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} reaches no leader, so it takes no writes."

      - alert: TruenearLeaderChanging
        # An upgrade of three nodes changes the leader up to three times.
        expr: changes(truenear_cluster_term[15m]) > 5
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has seen {{ $value }} new leaders in 15 minutes. Look at the network and the bucket."

      - alert: TruenearReplicaStalled
        expr: truenear_cluster_stalled == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot follow the log. Its /v1/cluster says why."

      - alert: TruenearShardUnavailable
        expr: truenear_collection_shards_unavailable > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} finds no node for a shard of {{ $labels.collection }}."

      - alert: TruenearReplicaLag
        expr: truenear_cluster_lag_slots > 100
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is {{ $value }} slots behind the leader."

      - alert: TruenearBucketErrors
        expr: >-
          sum without (operation) (rate(truenear_bucket_errors_total[5m]))
          / sum without (operation) (rate(truenear_bucket_requests_total[5m])) > 0.01
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests from {{ $labels.instance }} to the bucket fail."

      - alert: TruenearCheckpointLate
        expr: >-
          truenear_cluster_checkpoint_age_seconds > 3 * truenear_cluster_checkpoint_after_seconds
          and truenear_cluster_is_leader == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The last checkpoint of {{ $labels.instance }} is {{ $value | humanizeDuration }} old, so new nodes start slowly and the bucket grows."
