# The tickets about locks.
rule_files:
  - ../lockdog.rules.yml
evaluation_interval: 30s
group_eval_order: [lockdog-pages, lockdog-tickets]

tests:
  - name: a stall that no scrape saw is a ticket and no page
    interval: 30s
    input_series:
      - series: lockdog_observed_recoveries_total{instance="a", target="redis", group="job:*", basis="seen"}
        values: 0x3 1x40
      - series: lockdog_observed_recoveries_total{instance="a", target="redis", group="other:*", basis="inferred"}
        values: 0+1x40
    alert_rule_test:
      - { eval_time: 90s, alertname: LockdogStallRecovered, exp_alerts: [] }
      - eval_time: 2m
        alertname: LockdogStallRecovered
        exp_alerts:
          - exp_labels: { severity: warning, target: redis, group: "job:*" }
            exp_annotations:
              summary: "job:*: a renewal came late, but in time"
              description: No lock was lost. A longer pause of the same kind would lose one.
              runbook_url: docs/runbooks.md#lockdogstallrecovered
      - { eval_time: 2m, alertname: LockdogWatchdogStalled, exp_alerts: [] }
      - { eval_time: 18m, alertname: LockdogStallRecovered, exp_alerts: [] }

  - name: a fixed lease runs out
    interval: 30s
    input_series:
      - series: lockdog_observed_ends_total{instance="a", target="redis", group="job:*", outcome="expired", renewal="none"}
        values: 0x3 1x20
    alert_rule_test:
      - { eval_time: 90s, alertname: LockdogFixedLeaseExpired, exp_alerts: [] }
      - eval_time: 2m
        alertname: LockdogFixedLeaseExpired
        exp_alerts:
          - exp_labels: { severity: warning, target: redis, group: "job:*" }
            exp_annotations:
              summary: "job:*: a fixed lease ran out instead of being released"
              description: The work probably outran its lease and went on without the lock.
              runbook_url: docs/runbooks.md#lockdogfixedleaseexpired
      - { eval_time: 2m, alertname: LockdogRenewedLockExpired, exp_alerts: [] }

  - name: a hold nears its fixed lease, as both the agent and the library see
    interval: 30s
    input_series:
      - series: lockdog_observed_late_releases_total{instance="a", target="redis", group="job:*"}
        values: 0x3 1x8
      - series: lockdog_near_lease_holds_total{instance="a", group="job:*", service="orders"}
        values: 0x3 1x8
    alert_rule_test:
      - { eval_time: 90s, alertname: LockdogFixedLeaseNearlyUsed, exp_alerts: [] }
      - eval_time: 2m
        alertname: LockdogFixedLeaseNearlyUsed
        exp_alerts:
          - exp_labels: { severity: warning, target: redis, group: "job:*" }
            exp_annotations:
              summary: "job:*: a hold used over 80% of its fixed lease"
              description: A slightly slower run will outlast the lease.
              runbook_url: docs/runbooks.md#lockdogfixedleasenearlyused

  - name: under 5 s of Redisson's 30, where it renews at 20
    interval: 30s
    input_series:
      - series: lockdog_observed_ttl_margin_ratio{instance="a", target="redis", group="job:*"}
        values: 1 0.26 0.24
    alert_rule_test:
      - { eval_time: 30s, alertname: LockdogTtlLow, exp_alerts: [] }
      - eval_time: 1m
        alertname: LockdogTtlLow
        exp_alerts:
          - exp_labels: { severity: warning, target: redis, group: "job:*" }
            exp_annotations:
              summary: "job:*: a lock has far less TTL than the group renews at"
              description: It is under a quarter of the TTL at which its renewal usually comes.
              runbook_url: docs/runbooks.md#lockdogttllow

  - name: renewals keep failing
    interval: 30s
    input_series:
      - series: lockdog_renewal_failures_total{instance="a", target="redis", group="job:*", service="orders", reason="unreachable"}
        values: 0+2x20
      - series: lockdog_renewal_failed_batches_total{instance="a", target="redis", group="job:*", service="orders"}
        values: 0+1x20
    alert_rule_test:
      - { eval_time: 2m, alertname: LockdogRenewalsFailing, exp_alerts: [] }
      - eval_time: 5m
        alertname: LockdogRenewalsFailing
        exp_alerts:
          - exp_labels: { severity: warning, target: redis, group: "job:*", service: orders }
            exp_annotations:
              summary: "job:*: renewals by orders keep failing"
              description: Over 10 failed in 5 minutes, in more than one batch. They are retried while the lease lasts.
              runbook_url: docs/runbooks.md#lockdogrenewalsfailing

  - name: one failed batch of 100 is no ticket
    interval: 30s
    input_series:
      - series: lockdog_renewal_failures_total{instance="a", target="redis", group="job:*", service="orders", reason="unreachable"}
        values: 0x3 100x20
      - series: lockdog_renewal_failed_batches_total{instance="a", target="redis", group="job:*", service="orders"}
        values: 0x3 1x20
    alert_rule_test:
      - { eval_time: 2m, alertname: LockdogRenewalsFailing, exp_alerts: [] }
      - { eval_time: 5m, alertname: LockdogRenewalsFailing, exp_alerts: [] }

  - name: two agents do not double seven failures
    interval: 30s
    input_series:
      - series: lockdog_renewal_failures_total{instance="a", target="redis", group="job:*", service="orders", reason="unreachable"}
        values: 0+1x7 7x5
      - series: lockdog_renewal_failed_batches_total{instance="a", target="redis", group="job:*", service="orders"}
        values: 0+1x7 7x5
      - series: lockdog_renewal_failures_total{instance="b", target="redis", group="job:*", service="orders", reason="unreachable"}
        values: 0+1x7 7x5
      - series: lockdog_renewal_failed_batches_total{instance="b", target="redis", group="job:*", service="orders"}
        values: 0+1x7 7x5
    alert_rule_test:
      - { eval_time: 5m, alertname: LockdogRenewalsFailing, exp_alerts: [] }

  - name: the failures of two processes add up
    interval: 30s
    input_series:
      - series: lockdog_renewal_failures_total{instance="a", group="job:*", service="orders", reason="unreachable"}
        values: 0+1x7 7x5
      - series: lockdog_renewal_failed_batches_total{instance="a", group="job:*", service="orders"}
        values: 0+1x7 7x5
      - series: lockdog_renewal_failures_total{instance="b", group="job:*", service="orders", reason="unreachable"}
        values: 0+1x7 7x5
      - series: lockdog_renewal_failed_batches_total{instance="b", group="job:*", service="orders"}
        values: 0+1x7 7x5
    alert_rule_test:
      - eval_time: 5m
        alertname: LockdogRenewalsFailing
        exp_alerts:
          - exp_labels: { severity: warning, group: "job:*", service: orders }
            exp_annotations:
              summary: "job:*: renewals by orders keep failing"
              description: Over 10 failed in 5 minutes, in more than one batch. They are retried while the lease lasts.
              runbook_url: docs/runbooks.md#lockdogrenewalsfailing

  - name: one renewal in twenty takes over 100 ms
    interval: 30s
    input_series:
      - series: lockdog_renewal_duration_seconds_bucket{instance="a", target="redis", group="job:*", service="orders", le="0.1"}
        values: 0+95x30
      - series: lockdog_renewal_duration_seconds_bucket{instance="a", target="redis", group="job:*", service="orders", le="0.25"}
        values: 0+100x30
      - series: lockdog_renewal_duration_seconds_bucket{instance="a", target="redis", group="job:*", service="orders", le="+Inf"}
        values: 0+100x30
      - series: lockdog_renewal_duration_seconds_bucket{instance="a", target="redis", group="fine:*", service="orders", le="0.1"}
        values: 0+100x30
      - series: lockdog_renewal_duration_seconds_bucket{instance="a", target="redis", group="fine:*", service="orders", le="0.25"}
        values: 0+100x30
      - series: lockdog_renewal_duration_seconds_bucket{instance="a", target="redis", group="fine:*", service="orders", le="+Inf"}
        values: 0+100x30
    alert_rule_test:
      - { eval_time: 10m, alertname: LockdogRenewalsSlow, exp_alerts: [] }
      - eval_time: 11m
        alertname: LockdogRenewalsSlow
        exp_alerts:
          - exp_labels: { severity: warning, target: redis, group: "job:*", service: orders }
            exp_annotations:
              summary: "job:*: renewals by orders take over 100 ms"
              description: The 99th percentile has been this high for 10 minutes. Redis or the network is slow.
              runbook_url: docs/runbooks.md#lockdogrenewalsslow

  - name: one renewal in twenty is sent over 1 s late
    interval: 30s
    input_series:
      - series: lockdog_renewal_lag_seconds_bucket{instance="a", target="redis", group="job:*", service="orders", le="1"}
        values: 0+95x30
      - series: lockdog_renewal_lag_seconds_bucket{instance="a", target="redis", group="job:*", service="orders", le="2.5"}
        values: 0+100x30
      - series: lockdog_renewal_lag_seconds_bucket{instance="a", target="redis", group="job:*", service="orders", le="+Inf"}
        values: 0+100x30
      - series: lockdog_renewal_lag_seconds_bucket{instance="a", target="redis", group="fine:*", service="orders", le="1"}
        values: 0+100x30
      - series: lockdog_renewal_lag_seconds_bucket{instance="a", target="redis", group="fine:*", service="orders", le="2.5"}
        values: 0+100x30
      - series: lockdog_renewal_lag_seconds_bucket{instance="a", target="redis", group="fine:*", service="orders", le="+Inf"}
        values: 0+100x30
    alert_rule_test:
      - { eval_time: 10m, alertname: LockdogRenewalsLate, exp_alerts: [] }
      - eval_time: 11m
        alertname: LockdogRenewalsLate
        exp_alerts:
          - exp_labels: { severity: warning, target: redis, group: "job:*", service: orders }
            exp_annotations:
              summary: "job:*: orders sends renewals over 1 s late"
              description: The 99th percentile has been this high for 10 minutes. The process is short of CPU or is being paused.
              runbook_url: docs/runbooks.md#lockdogrenewalslate

  - name: one wait in twenty lasts over 10 s
    interval: 30s
    input_series:
      - series: lockdog_wait_duration_seconds_bucket{instance="a", target="redis", group="job:*", service="orders", le="10"}
        values: 0+95x30
      - series: lockdog_wait_duration_seconds_bucket{instance="a", target="redis", group="job:*", service="orders", le="30"}
        values: 0+100x30
      - series: lockdog_wait_duration_seconds_bucket{instance="a", target="redis", group="job:*", service="orders", le="+Inf"}
        values: 0+100x30
      - series: lockdog_wait_duration_seconds_bucket{instance="a", target="redis", group="fine:*", service="orders", le="10"}
        values: 0+100x30
      - series: lockdog_wait_duration_seconds_bucket{instance="a", target="redis", group="fine:*", service="orders", le="30"}
        values: 0+100x30
      - series: lockdog_wait_duration_seconds_bucket{instance="a", target="redis", group="fine:*", service="orders", le="+Inf"}
        values: 0+100x30
    alert_rule_test:
      - { eval_time: 10m, alertname: LockdogLongWaits, exp_alerts: [] }
      - eval_time: 11m
        alertname: LockdogLongWaits
        exp_alerts:
          - exp_labels: { severity: warning, target: redis, group: "job:*", service: orders }
            exp_annotations:
              summary: "job:*: orders waits over 10 s for the lock"
              description: The 99th percentile has been this high for 10 minutes.
              runbook_url: docs/runbooks.md#lockdoglongwaits

  - name: a lock is held too long
    interval: 30s
    input_series:
      - series: lockdog_observed_overheld_locks{instance="a", target="redis", group="job:*"}
        values: 0 0 1x8
    alert_rule_test:
      - { eval_time: 90s, alertname: LockdogLockHeldTooLong, exp_alerts: [] }
      - eval_time: 2m
        alertname: LockdogLockHeldTooLong
        exp_alerts:
          - exp_labels: { severity: warning, target: redis, group: "job:*" }
            exp_annotations:
              summary: "job:*: a lock is held for longer than the group's limit"
              description: A watchdog keeps the lock of a hung worker for ever.
              runbook_url: docs/runbooks.md#lockdoglockheldtoolong

  - name: a lock has no TTL
    interval: 30s
    input_series:
      - series: lockdog_observed_locks{instance="a", target="redis", group="job:*", state="immortal"}
        values: 1x8
      - series: lockdog_observed_locks{instance="a", target="redis", group="fine:*", state="renewing"}
        values: 1x8
    alert_rule_test:
      - { eval_time: 90s, alertname: LockdogLockWithoutTtl, exp_alerts: [] }
      - eval_time: 2m
        alertname: LockdogLockWithoutTtl
        exp_alerts:
          - exp_labels: { severity: warning, target: redis, group: "job:*" }
            exp_annotations:
              summary: "job:*: a lock has no TTL"
              description: If its holder dies, nobody can take it until a person removes it.
              runbook_url: docs/runbooks.md#lockdoglockwithoutttl

  - name: a release fails
    interval: 30s
    input_series:
      - series: lockdog_release_failures_total{instance="a", target="redis", group="job:*", service="orders"}
        values: 0x3 1x20
    alert_rule_test:
      - { eval_time: 90s, alertname: LockdogReleasesFailing, exp_alerts: [] }
      - eval_time: 2m
        alertname: LockdogReleasesFailing
        exp_alerts:
          - exp_labels: { severity: warning, target: redis, group: "job:*", service: orders }
            exp_annotations:
              summary: "job:*: orders failed to release a lock"
              description: Waiters are held up until a retry succeeds or the lease ends.
              runbook_url: docs/runbooks.md#lockdogreleasesfailing
      - { eval_time: 8m, alertname: LockdogReleasesFailing, exp_alerts: [] }

  - name: a leak is a ticket; many steady locks and one step up are not
    interval: 1m
    input_series:
      - series: lockdog_process_watchdogs{instance="a", target="redis", service="orders"}
        values: 0+10x90
      - series: lockdog_process_watchdogs{instance="a", target="redis", service="steady"}
        values: 100000x90
      - series: lockdog_process_watchdogs{instance="a", target="redis", service="grown"}
        values: 200x20 5000x70
    alert_rule_test:
      - { eval_time: 60m, alertname: LockdogWatchdogsPilingUp, exp_alerts: [] }
      - eval_time: 75m
        alertname: LockdogWatchdogsPilingUp
        exp_alerts:
          - exp_labels: { severity: warning, target: redis, service: orders }
            exp_annotations:
              summary: "orders: ever more locks are being renewed in one process"
              description: Their number has been growing for 45 minutes, so guards are probably being leaked.
              runbook_url: docs/runbooks.md#lockdogwatchdogspilingup
