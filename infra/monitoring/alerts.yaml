# docs/operate.md says what to do about each.
groups:
  - name: turncue
    rules:
      - alert: TurncueDown
        expr: up{job="turncue"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: No replica answers.}
      - alert: TurncueFull
        expr: sum(rate(turncue_refusals_total{reason="full"}[2m])) > 0
        for: 3m
        labels: {severity: critical}
        annotations: {summary: Calls are being refused for lack of room.}
      - alert: TurncueModelFails
        expr: sum by (model) (increase(turncue_model_failures_total[10m])) > 0
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.model }} fails on some streams."}
      - alert: TurncueSlow
        expr: histogram_quantile(0.99, sum by (le, model) (rate(turncue_step_seconds_bucket[5m]))) > 0.04
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Steps of {{ $labels.model }} take over half of their 80 ms."}
      - alert: TurncueCutsOff
        expr: >-
          sum by (model) (increase(turncue_cutoffs_total[1h]))
          / (sum by (model) (increase(turncue_events_total{type="turn_end"}[1h])) > 200) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "After over a quarter of the ends from {{ $labels.model }}, the caller carries on."}
      - alert: TurncueRolloutHeld
        expr: max(turncue_rollout_held) == 1
        for: 24h
        labels: {severity: warning}
        annotations: {summary: "A rollout has been held for a day, and no other model can be shipped meanwhile."}
      - alert: TurncueOutOfSync
        expr: (min(turncue_in_sync) or (0 * max(up{job="turncue"} == 1))) == 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The server cannot follow the registry, or a replica cannot load a model."}
      - alert: TurncueCaptureFails
        expr: sum(increase(turncue_capture_failures_total[15m])) > 0
        labels: {severity: warning}
        annotations: {summary: Captured calls are being lost.}
