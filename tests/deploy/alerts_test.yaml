rule_files: [../../infra/monitoring/alerts.yaml]
tests:
  - name: a healthy server raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="turncue"}', values: 1x90}
      - {series: turncue_in_sync, values: 1x90}
      - {series: 'turncue_refusals_total{reason="full"}', values: 3x90}
      - {series: 'turncue_refusals_total{reason="token"}', values: 0+5x90}
      - {series: 'turncue_cutoffs_total{model="m"}', values: 0+10x90}
      - {series: 'turncue_events_total{model="m",type="turn_end"}', values: 0+100x90}
      - {series: 'turncue_step_seconds_bucket{model="m",le="0.02"}', values: 0+100x90}
      - {series: 'turncue_step_seconds_bucket{model="m",le="+Inf"}', values: 0+100x90}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 80m, exp_samples: []}
  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'up{job="turncue",instance="a"}', values: 0x90}
      - {series: 'up{job="turncue",instance="b"}', values: 1x90}
      - {series: 'turncue_refusals_total{reason="full"}', values: 0+5x90}
      - {series: 'turncue_model_failures_total{model="m"}', values: 0+1x90}
      - {series: turncue_capture_failures_total, values: 0+1x90}
      - {series: 'turncue_cutoffs_total{model="m"}', values: 0+30x90}
      - {series: 'turncue_events_total{model="m",type="turn_end"}', values: 0+100x90}
      - {series: 'turncue_step_seconds_bucket{model="m",le="0.08"}', values: 0+100x90}
      - {series: 'turncue_step_seconds_bucket{model="m",le="+Inf"}', values: 0+100x90}
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 80m
        exp_samples: [{labels: "{}", value: 7}]
  - name: a rollout may be held for a day
    interval: 1m
    input_series:
      - {series: turncue_rollout_held, values: 1x1500}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertstate="firing"})', eval_time: 23h, exp_samples: []}
      - {expr: 'count(ALERTS{alertstate="firing"})', eval_time: 25h, exp_samples: [{labels: "{}", value: 1}]}
