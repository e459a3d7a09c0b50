# Alert rules for Prometheus. They assume one deployment: for several, add your own label for the
# deployment to each `by`.
#
# A counter's series appears with its first count, which `increase` misses. So a rule for "any"
# also looks for a series that was not there before.
groups:
  - name: tidegate
    rules:
      - alert: TidegateOutcomeUnknown
        expr: sum(tidegate_waiting{kind="unknown_outcome"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "A call may or may not have taken effect. Check the target, then resolve it in the console."
      - alert: TidegateLateSuccess
        expr: |
          sum by (tool) (
            (tidegate_tool_outcomes_total{code="late_success"}
              unless tidegate_tool_outcomes_total{code="late_success"} offset 10m)
            or increase(tidegate_tool_outcomes_total{code="late_success"}[10m])
          ) > 0
        labels: {severity: critical}
        annotations:
          summary: "A call of {{ $labels.tool }} landed after it was reported failed."
      - alert: TidegateStageStuck
        expr: max by (tidegate_stage) (tidegate_stage_silence_seconds{phase!="starting"}) > 60
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A worker of the {{ $labels.tidegate_stage }} stage is stuck."
      - alert: TidegateStageGone
        expr: |
          absent(tidegate_stage_silence_seconds{tidegate_stage="intake"})
          or absent(tidegate_stage_silence_seconds{tidegate_stage="router"})
          or absent(tidegate_stage_silence_seconds{tidegate_stage="gateway"})
          or absent(tidegate_stage_silence_seconds{tidegate_stage="dispatcher"})
          # A desk may have no models and no notifier, so these count only if they ran today.
          or (
            group by (tidegate_stage) (max_over_time(tidegate_stage_silence_seconds[1d]))
            unless group by (tidegate_stage) (tidegate_stage_silence_seconds)
          )
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "No worker of the {{ $labels.tidegate_stage }} stage reports."
      - alert: TidegateWorkerNotRunning
        expr: count by (tidegate_stage, phase) (tidegate_stage_silence_seconds{phase=~"joining|waiting|wrong_clock|behind"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A worker of the {{ $labels.tidegate_stage }} stage has been in the phase {{ $labels.phase }} for 5 minutes."
      - alert: TidegatePolicyRefused
        expr: max by (tidegate_stage) (tidegate_policy_refused) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A worker of the {{ $labels.tidegate_stage }} stage refuses an edit of the policy, and keeps the old one. Its log says why."
      - alert: TidegateStageBehind
        expr: |
          sum by (tidegate_stage) (max by (tidegate_stage, topic, partition) (tidegate_lag)) > 100
          and sum by (tidegate_stage) (max by (tidegate_stage, topic, partition) (deriv(tidegate_lag[5m]))) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The lag of the {{ $labels.tidegate_stage }} stage has grown for 10 minutes."
      - alert: TidegateInputDeletedUnread
        expr: |
          sum by (tidegate_stage) (
            (tidegate_dead_letters_total{code="deleted_unread"}
              unless tidegate_dead_letters_total{code="deleted_unread"} offset 10m)
            or increase(tidegate_dead_letters_total{code="deleted_unread"}[10m])
          ) > 0
        labels: {severity: critical}
        annotations:
          summary: "Kafka's retention removed input that nobody had read. `tidegate dead-letters list` names the range."
      - alert: TidegateDeadLetters
        expr: |
          sum by (code) (
            (tidegate_dead_letters_total{code!="deleted_unread"}
              unless tidegate_dead_letters_total{code!="deleted_unread"} offset 10m)
            or increase(tidegate_dead_letters_total{code!="deleted_unread"}[10m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "A producer sends records that cannot be read ({{ $labels.code }})."
      - alert: TidegateCallsWaiting
        expr: max by (tool) (tidegate_tool_waiting_oldest_seconds) > 300
        labels: {severity: warning}
        annotations:
          summary: "Calls of {{ $labels.tool }} have waited for 5 minutes. Its target is down, or it is paused."
      - alert: TidegateApprovalsStale
        expr: max(tidegate_waiting_oldest_seconds{kind="tool_call"}) > 12 * 3600
        labels: {severity: warning}
        annotations:
          summary: "A call has waited 12 hours for approval. Keep this limit at half of timing.approval_ttl."
      - alert: TidegatePolicyError
        expr: |
          sum by (tool) (
            (tidegate_denials_total{code="policy_error"}
              unless tidegate_denials_total{code="policy_error"} offset 10m)
            or increase(tidegate_denials_total{code="policy_error"}[10m])
          ) > 0
        labels: {severity: critical}
        annotations:
          summary: "The policy could not be evaluated for {{ $labels.tool }}, so calls were denied."
      - alert: TidegateObservedRuleError
        expr: |
          sum by (rule) (
            (tidegate_policy_observed_total{result="error"}
              unless tidegate_policy_observed_total{result="error"} offset 10m)
            or increase(tidegate_policy_observed_total{result="error"}[10m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "The observed rule {{ $labels.rule }} could not be evaluated. In force, it would deny those calls."
      - alert: TidegateModelTriesForbiddenCalls
        expr: |
          sum by (rule) (
            (tidegate_policy_violations_total{origin="model"}
              unless tidegate_policy_violations_total{origin="model"} offset 10m)
            or increase(tidegate_policy_violations_total{origin="model"}[10m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "A model proposed a call that the policy denies ({{ $labels.rule }})."
      - alert: TidegateModelFailing
        expr: |
          sum by (tidegate_stage) (rate(tidegate_model_answers_total{outcome="failed"}[5m]))
          / sum by (tidegate_stage) (rate(tidegate_model_answers_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the {{ $labels.tidegate_stage }} stage's answers fail."
      - alert: TidegateCostUnknown
        expr: |
          sum by (model) (
            (tidegate_model_unpriced_total
              unless tidegate_model_unpriced_total offset 10m)
            or increase(tidegate_model_unpriced_total[10m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "Some calls of {{ $labels.model }} have no known cost."
      - alert: TidegateNoticesFailing
        expr: sum by (channel) (increase(tidegate_notices_total{outcome="failed"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The service in {{ $labels.channel }} does not take notices."
