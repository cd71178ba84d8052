rule_files: [../../graphfill/launch/alerts.yaml]
evaluation_interval: 1m
tests:
- name: a healthy run, which then scores for an hour
  interval: 1m
  input_series:
  - {series: 'graphfill_training{rank="0"}', values: 1x40 0x60}
  - {series: 'graphfill_last_step_timestamp_seconds{rank="0"}', values: 0+60x40 2400x60}
  - {series: 'graphfill_last_checkpoint_timestamp_seconds{rank="0"}', values: 0+60x40 2400x60}
  - {series: 'graphfill_stage_seconds_total{rank="0", stage="data"}', values: 0+6x40 240x60}
  - {series: 'graphfill_restarts_total{rank="0"}', values: 0x9 1x90}
  promql_expr_test:
  - {expr: ALERTS, eval_time: 35m, exp_samples: []}
  - {expr: ALERTS, eval_time: 95m, exp_samples: []}
- name: a run in trouble
  interval: 1m
  input_series:
  - {series: 'graphfill_training{rank="0"}', values: 1x40}
  - {series: 'graphfill_last_step_timestamp_seconds{rank="0"}', values: 0+60x20 1200x20}
  - {series: 'graphfill_last_checkpoint_timestamp_seconds{rank="0"}', values: 0x40}
  - {series: 'graphfill_stage_seconds_total{rank="0", stage="data"}', values: 0+50x40}
  - {series: 'graphfill_restarts_total{rank="0", pod="a"}', values: 0x9 1x5 stale}
  - {series: 'graphfill_restarts_total{rank="0", pod="b"}', values: _x18 2x20}
  alert_rule_test:
  - {alertname: GraphfillStalled, eval_time: 24m, exp_alerts: []}
  - alertname: GraphfillStalled
    eval_time: 28m
    exp_alerts:
    - exp_labels: {severity: critical, rank: "0"}
      exp_annotations: {summary: Worker 0 has taken no step for five minutes.}
  - alertname: GraphfillStarvedOfData
    eval_time: 18m
    exp_alerts:
    - exp_labels: {severity: warning, rank: "0", stage: data}
      exp_annotations:
        summary: Worker 0 waits for data over half of the time. Raise --memory, --cache-size or --cpus.
  - alertname: GraphfillCheckpointTooOld
    eval_time: 33m
    exp_alerts:
    - exp_labels: {severity: warning, rank: "0"}
      exp_annotations: {summary: There has been no checkpoint for half an hour.}
  - alertname: GraphfillRestarting
    eval_time: 20m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations: {summary: The workers have started again twice within half an hour.}
