# For `promtool test rules`.
rule_files: [../../deploy/monitoring/alerts.yaml]
tests:
  - name: the first count of a series alerts, and so does a later one
    interval: 1m
    input_series:
      - series: tidegate_denials_total{code="policy_error", tool="refund_order"}
        values: _x4 1x30 2x5
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="TidegatePolicyError"})', eval_time: 2m, exp_samples: []}
      - {expr: 'count(ALERTS{alertname="TidegatePolicyError"})', eval_time: 5m, exp_samples: [{labels: "{}", value: 1}]}
      - {expr: 'count(ALERTS{alertname="TidegatePolicyError"})', eval_time: 30m, exp_samples: []}
      - {expr: 'count(ALERTS{alertname="TidegatePolicyError"})', eval_time: 37m, exp_samples: [{labels: "{}", value: 1}]}
  - name: a stage is gone if it must run or did run, and a desk without a notifier misses none
    interval: 1m
    input_series:
      - {series: 'tidegate_stage_silence_seconds{tidegate_stage="intake"}', values: 0+0x20}
      - {series: 'tidegate_stage_silence_seconds{tidegate_stage="router"}', values: 0+0x20}
      - {series: 'tidegate_stage_silence_seconds{tidegate_stage="gateway"}', values: 0+0x20}
      - {series: 'tidegate_stage_silence_seconds{tidegate_stage="draft"}', values: 0+0x5 stale}
    promql_expr_test:
      - expr: count by (tidegate_stage) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{tidegate_stage="dispatcher"}', value: 1}
          - {labels: '{tidegate_stage="draft"}', value: 1}
