# promtool test rules alerts/tests/*.yml
# The alerts that wake a person.
rule_files:
  - ../lockdog.rules.yml
evaluation_interval: 30s
group_eval_order: [lockdog-pages, lockdog-tickets]

tests:
  - name: a stall pages at once, and once with two agents
    interval: 30s
    input_series:
      - series: lockdog_observed_stalled_locks{instance="a", target="redis", group="job:*", basis="seen", client="orders@web-1:42", owner="shop"}
        values: _ _ 1 stale
      - series: lockdog_observed_stalled_locks{instance="b", target="redis", group="job:*", basis="reported", client="orders@web-1:42", owner="shop"}
        values: _ _ 1 stale
    alert_rule_test:
      - { eval_time: 30s, alertname: LockdogWatchdogStalled, exp_alerts: [] }
      - eval_time: 1m
        alertname: LockdogWatchdogStalled
        exp_alerts:
          - exp_labels: { severity: critical, target: redis, group: "job:*", owner: shop, client: "orders@web-1:42" }
            exp_annotations:
              summary: "job:*: renewal has stopped in orders@web-1:42"
              description: The lock expires within seconds, and another worker can then take over the same job.
              runbook_url: docs/runbooks.md#lockdogwatchdogstalled
      - { eval_time: 90s, alertname: LockdogWatchdogStalled, exp_alerts: [] }

  - name: an inferred stall pages nobody
    interval: 30s
    input_series:
      - series: lockdog_observed_stalled_locks{instance="a", target="redis", group="job:*", basis="inferred"}
        values: 1x4
      - series: lockdog_observed_locks{instance="a", target="redis", group="job:*", state="stalled"}
        values: 1x4
    alert_rule_test:
      - { eval_time: 1m, alertname: LockdogWatchdogStalled, exp_alerts: [] }
      - { eval_time: 1m, alertname: LockdogRecentlyPaged, exp_alerts: [] }

  - name: many holders of one group are one alert
    interval: 30s
    input_series:
      - series: lockdog_observed_stalled_locks{instance="a", target="redis", group="job:*", basis="seen", client="p"}
        values: 1x4
      - series: lockdog_observed_stalled_locks{instance="a", target="redis", group="job:*", basis="seen", client="q"}
        values: 1x4
      - series: lockdog_observed_stalled_locks{instance="a", target="redis", group="job:*", basis="seen", client="r"}
        values: 1x4
      - series: lockdog_observed_stalled_locks{instance="a", target="redis", group="job:*", basis="seen", client="s"}
        values: 1x4
    alert_rule_test:
      - eval_time: 1m
        alertname: LockdogWatchdogStalled
        exp_alerts:
          - exp_labels: { severity: critical, target: redis, group: "job:*" }
            exp_annotations:
              summary: "job:*: renewal has stopped"
              description: The lock expires within seconds, and another worker can then take over the same job.
              runbook_url: docs/runbooks.md#lockdogwatchdogstalled

  - name: a page is remembered for ten minutes
    interval: 30s
    input_series:
      - series: lockdog_observed_stalled_locks{instance="a", target="redis", group="job:*", basis="seen"}
        values: 1 stale
    alert_rule_test:
      - eval_time: 9m
        alertname: LockdogRecentlyPaged
        exp_alerts:
          - exp_labels: { severity: none, target: redis, group: "job:*", paged: LockdogWatchdogStalled }
            exp_annotations:
              summary: "job:*: LockdogWatchdogStalled fired in the last 10 minutes"
              description: This alert only keeps the consequences of that one from paging again.
              runbook_url: docs/runbooks.md#lockdogrecentlypaged
      - { eval_time: 11m, alertname: LockdogRecentlyPaged, exp_alerts: [] }

  - name: a renewed lock expires
    interval: 30s
    input_series:
      - series: lockdog_observed_ends_total{instance="a", target="redis", group="job:*", outcome="expired", renewal="expected"}
        values: 0x3 1x20
      - series: lockdog_observed_ends_total{instance="b", target="redis", group="job:*", outcome="expired", renewal="expected"}
        values: 7x3 8x20
    alert_rule_test:
      - { eval_time: 90s, alertname: LockdogRenewedLockExpired, exp_alerts: [] }
      - eval_time: 2m
        alertname: LockdogRenewedLockExpired
        exp_alerts:
          - exp_labels: { severity: critical, target: redis, group: "job:*" }
            exp_annotations:
              summary: "job:*: a lock that was being renewed has expired"
              description: Its holder died, or is still working without the lock.
              runbook_url: docs/runbooks.md#lockdogrenewedlockexpired
      - { eval_time: 2m, alertname: LockdogFixedLeaseExpired, exp_alerts: [] }
      - { eval_time: 8m, alertname: LockdogRenewedLockExpired, exp_alerts: [] }

  - name: releases, inferred expiries and expected ones page nobody
    interval: 30s
    input_series:
      - series: lockdog_observed_ends_total{instance="a", target="redis", group="job:*", outcome="released", renewal="expected"}
        values: 0+5x10
      - series: lockdog_observed_ends_total{instance="a", target="redis", group="job:*", outcome="expired", renewal="inferred"}
        values: 0+1x10
      - series: lockdog_observed_ends_total{instance="a", target="redis", group="job:*", outcome="lapsed", renewal="none"}
        values: 0+1x10
    alert_rule_test:
      - { eval_time: 5m, alertname: LockdogRenewedLockExpired, exp_alerts: [] }
      - { eval_time: 5m, alertname: LockdogLocksVanished, exp_alerts: [] }
      - { eval_time: 5m, alertname: LockdogFixedLeaseExpired, exp_alerts: [] }

  - name: an agent restart resets the counters and pages nobody
    interval: 30s
    input_series:
      - series: up{instance="a"}
        values: 1x11 0 0 1x10
      - series: lockdog_observed_ends_total{instance="a", target="redis", group="job:*", outcome="expired", renewal="expected"}
        values: 3x11 stale _ 0x10
      - series: lockdog_losses_total{instance="a", target="redis", group="job:*", service="orders", reason="expired"}
        values: 3x11 stale _ 0x10
    alert_rule_test:
      - { eval_time: 8m, alertname: LockdogRenewedLockExpired, exp_alerts: [] }
      - { eval_time: 8m, alertname: LockdogLockLost, exp_alerts: [] }

  - name: Redis drops a lock in a group that no scrape had seen
    interval: 30s
    input_series:
      - series: up{instance="a"}
        values: 1x80
      - series: lockdog_observed_ends_total{instance="a", target="redis", group="job:*", outcome="vanished", renewal="none"}
        values: _ _ 1x20
    alert_rule_test:
      - { eval_time: 30s, alertname: LockdogLocksVanished, exp_alerts: [] }
      - eval_time: 1m
        alertname: LockdogLocksVanished
        exp_alerts:
          - exp_labels: { severity: critical, target: redis, group: "job:*" }
            exp_annotations:
              summary: "job:*: Redis dropped a held lock"
              description: The key went before its deadline during an eviction, restart or failover.
              runbook_url: docs/runbooks.md#lockdoglocksvanished
      - { eval_time: 7m, alertname: LockdogLocksVanished, exp_alerts: [] }

  - name: a cron job's first report carries a loss
    interval: 30s
    input_series:
      - series: up{instance="a"}
        values: 1x80
      - series: lockdog_losses_total{instance="a", target="redis", group="job:*", service="orders", reason="expired"}
        values: _ _ 1x20
    alert_rule_test:
      - { eval_time: 30s, alertname: LockdogLockLost, exp_alerts: [] }
      - eval_time: 1m
        alertname: LockdogLockLost
        exp_alerts:
          - exp_labels: { severity: critical, target: redis, group: "job:*", service: orders }
            exp_annotations:
              summary: "job:*: orders lost a lock while working under it"
              description: Unless the work stopped at once or is fenced, two workers may have overlapped.
              runbook_url: docs/runbooks.md#lockdoglocklost
      - { eval_time: 7m, alertname: LockdogLockLost, exp_alerts: [] }

  - name: a loss on an application's own endpoint
    interval: 30s
    input_series:
      - series: lockdog_losses_total{instance="a", group="job:*", service="orders", reason="gone"}
        values: 0 0 1x4
    alert_rule_test:
      - eval_time: 1m
        alertname: LockdogLockLost
        exp_alerts:
          - exp_labels: { severity: critical, group: "job:*", service: orders }
            exp_annotations:
              summary: "job:*: orders lost a lock while working under it"
              description: Unless the work stopped at once or is fenced, two workers may have overlapped.
              runbook_url: docs/runbooks.md#lockdoglocklost

  - name: old losses and ends that the application asked for page nobody
    interval: 30s
    input_series:
      - series: up{instance="a"}
        values: 1x80
      - series: lockdog_losses_total{instance="a", target="redis", group="job:*", service="orders", reason="expired"}
        values: 9x20
      - series: lockdog_losses_total{instance="a", target="redis", group="job:*", service="orders", reason="heartbeat"}
        values: 0+1x20
    alert_rule_test:
      - { eval_time: 0s, alertname: LockdogLockLost, exp_alerts: [] }
      - { eval_time: 3m, alertname: LockdogLockLost, exp_alerts: [] }

  - name: Redis is down once no agent reaches it
    interval: 30s
    input_series:
      - series: lockdog_redis_up{instance="a", target="redis"}
        values: 0x8
      - series: lockdog_redis_up{instance="b", target="redis"}
        values: 1 1 1 0x5
    alert_rule_test:
      - { eval_time: 1m, alertname: LockdogRedisDown, exp_alerts: [] }
      - { eval_time: 90s, alertname: LockdogRedisDown, exp_alerts: [] }
      - eval_time: 2m
        alertname: LockdogRedisDown
        exp_alerts:
          - exp_labels: { severity: critical, target: redis }
            exp_annotations:
              summary: "redis: no agent can reach Redis"
              description: If the holders cannot reach it either, every lock is lost when its lease ends.
              runbook_url: docs/runbooks.md#lockdogredisdown

  - name: only a critical hazard pages
    interval: 30s
    input_series:
      - series: lockdog_hazard{instance="a", target="redis", hazard="eviction", severity="critical", acknowledged="false"}
        values: 1x4 stale
      - series: lockdog_hazard{instance="a", target="redis", hazard="idle_timeout", severity="warning", acknowledged="false"}
        values: 1x30
      - series: lockdog_hazard{instance="a", target="redis", hazard="persistence", severity="warning", acknowledged="true"}
        values: 1x30
      - series: lockdog_hazard{instance="a", target="redis", hazard="latency_monitor", severity="info", acknowledged="false"}
        values: 1x30
    alert_rule_test:
      - { eval_time: 30s, alertname: LockdogServerHazard, exp_alerts: [] }
      - eval_time: 1m
        alertname: LockdogServerHazard
        exp_alerts:
          - exp_labels: { severity: critical, target: redis, hazard: eviction }
            exp_annotations:
              summary: "redis: Redis is about to lose locks (eviction)"
              description: Run lockdog doctor for the finding and its fix.
              runbook_url: docs/runbooks.md#lockdogserverhazard
      - { eval_time: 9m30s, alertname: LockdogServerHazard, exp_alerts: [] }
      - eval_time: 10m
        alertname: LockdogServerHazard
        exp_alerts:
          - exp_labels: { severity: warning, target: redis, hazard: idle_timeout }
            exp_annotations:
              summary: "redis: Redis can lose or strand locks (idle_timeout)"
              description: Run lockdog doctor for the finding and its fix.
              runbook_url: docs/runbooks.md#lockdogserverhazard
