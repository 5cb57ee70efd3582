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
