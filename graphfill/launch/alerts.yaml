groups:
- name: graphfill
  rules:
  - alert: GraphfillStalled
    expr: (time() - graphfill_last_step_timestamp_seconds > 300) and graphfill_training == 1
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: "Worker {{ $labels.rank }} has taken no step for five minutes."
  - alert: GraphfillStarvedOfData
    expr: rate(graphfill_stage_seconds_total{stage="data"}[5m]) > 0.5
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "Worker {{ $labels.rank }} waits for data over half of the time. Raise --memory, --cache-size or --cpus."
  - alert: GraphfillCheckpointTooOld
    expr: (time() - graphfill_last_checkpoint_timestamp_seconds{rank="0"} > 1800) and graphfill_training == 1
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: "There has been no checkpoint for half an hour."
  # A restart may move a worker to another pod, whose series starts at the new count.
  - alert: GraphfillRestarting
    expr: >-
      max by (namespace, job, ray_io_cluster) (graphfill_restarts_total)
      - min by (namespace, job, ray_io_cluster) (min_over_time(graphfill_restarts_total[30m])) >= 2
    labels: {severity: warning}
    annotations:
      summary: "The workers have started again twice within half an hour."
