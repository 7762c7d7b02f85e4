# The tickets about the agent itself.
rule_files:
  - ../lockdog.rules.yml
evaluation_interval: 30s
group_eval_order: [lockdog-pages, lockdog-tickets]

tests:
  - name: an agent is missed only when no other covers its Redis
    interval: 30s
    input_series:
      - series: lockdog_redis_up{instance="a", target="redis"}
        values: 1 stale
      - series: lockdog_redis_up{instance="b", target="redis"}
        values: 1x9 stale
      - series: lockdog_redis_up{instance="c", target="other"}
        values: 1x20
    alert_rule_test:
      - { eval_time: 4m, alertname: LockdogAgentDown, exp_alerts: [] }
      - { eval_time: 6m30s, alertname: LockdogAgentDown, exp_alerts: [] }
      - eval_time: 7m
        alertname: LockdogAgentDown
        exp_alerts:
          - exp_labels: { severity: warning, target: redis }
            exp_annotations:
              summary: "redis: no lockdog agent is reporting"
              description: No stall can be caught until one is back.
              runbook_url: docs/runbooks.md#lockdogagentdown

  - name: no agent was ever scraped
    interval: 30s
    input_series:
      - series: up{instance="a"}
        values: 1x80
    alert_rule_test:
      - { eval_time: 90s, alertname: LockdogAgentDown, exp_alerts: [] }
      - eval_time: 2m
        alertname: LockdogAgentDown
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "Redis: no lockdog agent is reporting"
              description: No stall can be caught until one is back.
              runbook_url: docs/runbooks.md#lockdogagentdown

  - name: part of the keys is unseen; a harmless denial is no ticket
    interval: 30s
    input_series:
      - series: lockdog_sweep_coverage_ratio{instance="a", target="redis"}
        values: 0.67x30
      - series: lockdog_sweep_coverage_ratio{instance="a", target="other"}
        values: 1x30
      - series: lockdog_agent_degraded{instance="a", target="other", feature="idle_time"}
        values: 1x30
    alert_rule_test:
      - { eval_time: 9m30s, alertname: LockdogAgentBlind, exp_alerts: [] }
      - eval_time: 10m
        alertname: LockdogAgentBlind
        exp_alerts:
          - exp_labels: { severity: warning, target: redis }
            exp_annotations:
              summary: "redis: the agent cannot see every lock"
              description: A stall among the locks that it cannot see goes unnoticed.
              runbook_url: docs/runbooks.md#lockdogagentblind

  - name: looks at known locks come late
    interval: 30s
    input_series:
      - series: lockdog_probe_lag_seconds{instance="a", target="redis"}
        values: 8x20
      - series: lockdog_probe_lag_seconds{instance="a", target="other"}
        values: 0.2x20
      - series: lockdog_sweep_age_seconds{instance="a", target="other"}
        values: 240x20
    alert_rule_test:
      - { eval_time: 4m30s, alertname: LockdogAgentBehind, exp_alerts: [] }
      - eval_time: 5m
        alertname: LockdogAgentBehind
        exp_alerts:
          - exp_labels: { severity: warning, target: redis }
            exp_annotations:
              summary: "redis: the agent is falling behind"
              description: Its verdicts come late, perhaps only after a lock has expired.
              runbook_url: docs/runbooks.md#lockdogagentbehind

  - name: the cap on groups matters; the one on per-key series does not
    interval: 30s
    input_series:
      - series: lockdog_cap_reached{instance="a", target="redis", cap="groups"}
        values: 1x30
      - series: lockdog_cap_reached{instance="a", target="redis", cap="key_series"}
        values: 1x30
    alert_rule_test:
      - { eval_time: 9m30s, alertname: LockdogAgentAtCap, exp_alerts: [] }
      - eval_time: 10m
        alertname: LockdogAgentAtCap
        exp_alerts:
          - exp_labels: { severity: warning, target: redis, cap: groups }
            exp_annotations:
              summary: "redis: the agent has reached its cap on groups"
              description: What lies past the cap is left out or merged.
              runbook_url: docs/runbooks.md#lockdogagentatcap
