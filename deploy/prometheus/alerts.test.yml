# promtool test rules alerts.test.yml
rule_files: [alerts.yml]

tests:
  - name: refusals of both protocols count as shedding, and not as the server's errors
    interval: 1m
    input_series:
      - {series: 'truenear_requests_total{instance="a",protocol="rest",route="x"}', values: 0+600x30}
      - {series: 'truenear_requests_total{instance="a",protocol="grpc",route="y"}', values: 0+600x30}
      - {series: 'truenear_request_errors_total{instance="a",protocol="rest",route="x",status="429"}', values: 0+60x30}
      - {series: 'truenear_request_errors_total{instance="a",protocol="rest",route="x",status="404"}', values: 0+99x30}
      - {series: 'truenear_request_errors_total{instance="a",protocol="grpc",route="y",status="ResourceExhausted"}', values: 0+60x30}
    alert_rule_test:
      - {eval_time: 20m, alertname: TruenearServerErrors}
      - eval_time: 20m
        alertname: TruenearShedding
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: a refuses 10% of its requests for lack of time or room.}

  - name: only Truenear's own restarts are reported
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="truenear",instance="a"}', values: 0+60x30}
      - {series: 'process_start_time_seconds{job="other",instance="b"}', values: 0+60x30}
      - {series: 'truenear_ready{job="truenear",instance="a"}', values: 1x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: TruenearRestarting
        exp_alerts:
          - exp_labels: {job: truenear, instance: a, severity: critical}
            exp_annotations: {summary: a keeps restarting. It exits when it loses a device; see its log.}

  - name: a full device is reported only where it cannot spill
    interval: 1m
    input_series:
      - {series: 'truenear_device_memory_row_bytes{instance="a",device="cuda:0"}', values: 90x30}
      - {series: 'truenear_device_memory_budget_bytes{instance="a",device="cuda:0"}', values: 100x30}
      - {series: 'truenear_host_memory_budget_bytes{instance="a"}', values: 500x30}
      - {series: 'truenear_device_memory_row_bytes{instance="b",device="cpu"}', values: 90x30}
      - {series: 'truenear_device_memory_budget_bytes{instance="b",device="cpu"}', values: 100x30}
      - {series: 'truenear_host_memory_budget_bytes{instance="b"}', values: 0x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: TruenearDeviceMemoryLow
        exp_alerts:
          - exp_labels: {instance: b, device: cpu, severity: warning}
            exp_annotations: {summary: Rows fill 90% of cpu on b.}

  - name: erasure is late only once garbage is older than allowed
    interval: 1m
    input_series:
      - {series: 'truenear_garbage_age_seconds{instance="a"}', values: 0+60x60}
      - {series: 'truenear_erase_after_seconds{instance="a"}', values: 1800x60}
    alert_rule_test:
      - {eval_time: 30m, alertname: TruenearErasureLate}
      - eval_time: 50m
        alertname: TruenearErasureLate
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: a still holds data that was deleted 50m 0s ago.}

  - name: a backup is late a day after the last from any node, even one that has restarted since
    interval: 1h
    input_series:
      - {series: 'truenear_snapshot_saved_timestamp_seconds{job="daily",instance="a"}', values: 3600x3 0x30}
      - {series: 'truenear_snapshot_saved_timestamp_seconds{job="daily",instance="b"}', values: 0x1 7200x1 0x30}
      - {series: 'truenear_snapshot_saved_timestamp_seconds{job="never",instance="c"}', values: 0x33}
    alert_rule_test:
      - {eval_time: 28h, alertname: TruenearBackupLate}
      - eval_time: 29h
        alertname: TruenearBackupLate
        exp_alerts:
          - exp_labels: {job: daily, severity: warning}
            exp_annotations: {summary: The last snapshot of daily was saved 1d 3h 0m 0s ago.}

  - name: a scheduled backup is reported once it has ended without success
    interval: 1m
    input_series:
      - {series: 'kube_cronjob_status_last_schedule_time{cronjob="good-truenear-backup"}', values: 100x30}
      - {series: 'kube_cronjob_status_last_successful_time{cronjob="good-truenear-backup"}', values: 160x30}
      - {series: 'kube_cronjob_status_last_schedule_time{cronjob="bad-truenear-backup"}', values: 100x30}
      - {series: 'kube_cronjob_status_active{cronjob="bad-truenear-backup"}', values: 1x15 0x15}
      - {series: 'kube_cronjob_status_last_schedule_time{cronjob="other"}', values: 100x30}
    alert_rule_test:
      - {eval_time: 15m, alertname: TruenearBackupFailing}
      - eval_time: 30m
        alertname: TruenearBackupFailing
        exp_alerts:
          - exp_labels: {cronjob: bad-truenear-backup, severity: warning}
            exp_annotations: {summary: "The last run of bad-truenear-backup failed. Its pods' logs say why."}

  - name: a failover or an upgrade is quiet, and lasting trouble with the leader is not
    interval: 1m
    input_series:
      - {series: 'truenear_cluster_has_leader{instance="a"}', values: 1x8 0 1x10}
      - {series: 'truenear_cluster_has_leader{instance="b"}', values: 1x5 0x15}
      - {series: 'truenear_cluster_term{instance="a"}', values: 1 2 3 4x20}
      - {series: 'truenear_cluster_term{instance="b"}', values: 1+1x20}
    alert_rule_test:
      - eval_time: 9m
        alertname: TruenearNoLeader
        exp_alerts:
          - exp_labels: {instance: b, severity: critical}
            exp_annotations: {summary: "b reaches no leader, so it takes no writes."}
      - eval_time: 9m
        alertname: TruenearLeaderChanging
        exp_alerts:
          - exp_labels: {instance: b, severity: warning}
            exp_annotations: {summary: b has seen 9 new leaders in 15 minutes. Look at the network and the bucket.}

  - name: a node that stays behind is reported, and one that catches up is not
    interval: 1m
    input_series:
      - {series: 'truenear_cluster_lag_slots{instance="a"}', values: 9000-1000x9 0x20}
      - {series: 'truenear_cluster_stalled{instance="a"}', values: 0x30}
      - {series: 'truenear_cluster_lag_slots{instance="b"}', values: 0+100x30}
      - {series: 'truenear_cluster_stalled{instance="b"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 8m, alertname: TruenearReplicaLag}
      - eval_time: 15m
        alertname: TruenearReplicaLag
        exp_alerts:
          - exp_labels: {instance: b, severity: warning}
            exp_annotations: {summary: b is 1500 slots behind the leader.}
      - eval_time: 15m
        alertname: TruenearReplicaStalled
        exp_alerts:
          - exp_labels: {instance: b, severity: critical}
            exp_annotations: {summary: b cannot follow the log. Its /v1/cluster says why.}

  - name: a shard that is only moving is not reported
    interval: 1m
    input_series:
      - {series: 'truenear_collection_shards_unavailable{instance="a",collection="moved"}', values: 0 1 0x8}
      - {series: 'truenear_collection_shards_unavailable{instance="a",collection="docs"}', values: 0 2x9}
    alert_rule_test:
      - eval_time: 5m
        alertname: TruenearShardUnavailable
        exp_alerts:
          - exp_labels: {instance: a, collection: docs, severity: critical}
            exp_annotations: {summary: a finds no node for a shard of docs.}

  - name: errors of the bucket count over all operations, and only the leader reports a late checkpoint
    interval: 1m
    input_series:
      - {series: 'truenear_bucket_requests_total{instance="a",operation="get"}', values: 0+90x60}
      - {series: 'truenear_bucket_requests_total{instance="a",operation="put_slot"}', values: 0+10x60}
      - {series: 'truenear_bucket_errors_total{instance="a",operation="put_slot"}', values: 0+5x60}
      - {series: 'truenear_bucket_requests_total{instance="b",operation="get"}', values: 0x60}
      - {series: 'truenear_bucket_errors_total{instance="b",operation="get"}', values: 0x60}
      - {series: 'truenear_cluster_is_leader{instance="a"}', values: 1x60}
      - {series: 'truenear_cluster_checkpoint_age_seconds{instance="a"}', values: 0+60x60}
      - {series: 'truenear_cluster_checkpoint_after_seconds{instance="a"}', values: 600x60}
      - {series: 'truenear_cluster_is_leader{instance="b"}', values: 0x60}
      - {series: 'truenear_cluster_checkpoint_age_seconds{instance="b"}', values: 0+60x60}
      - {series: 'truenear_cluster_checkpoint_after_seconds{instance="b"}', values: 600x60}
    alert_rule_test:
      - eval_time: 20m
        alertname: TruenearBucketErrors
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: 5% of the requests from a to the bucket fail.}
      - {eval_time: 40m, alertname: TruenearCheckpointLate}
      - eval_time: 50m
        alertname: TruenearCheckpointLate
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: The last checkpoint of a is 50m 0s old, so new nodes start slowly and the bucket grows.
