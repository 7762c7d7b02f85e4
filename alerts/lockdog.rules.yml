# lockdog's Prometheus rules. docs/alerts.md explains them; docs/runbooks.md says what to do.
#
# severity: critical wakes a person, for harm that is done or imminent. warning is a ticket.
#           none goes to nobody, and exists for Alertmanager's inhibition rules.
#
# Every series from an agent has a `target` label, and two agents on one Redis say the same thing,
# so such series are merged with max and never added. Series from an application's own endpoint
# have no `target`.
groups:
  # A 30 s lease leaves 18 s between a stall's verdict and the expiry, hence the short interval.
  - name: lockdog-pages
    interval: 5s
    rules:
      - record: client:lockdog_observed_stalled_locks:max
        expr: |
          max by (target, group, owner, client) (
            sum without (basis) (lockdog_observed_stalled_locks{basis!="inferred"})
          ) > 0

      # One alert a holder, so that Alertmanager can tell one dead process from two. More than
      # three holders of one group share a cause, and become one alert.
      - alert: LockdogWatchdogStalled
        expr: |
          (
            client:lockdog_observed_stalled_locks:max
            and on (target, group)
            count by (target, group) (client:lockdog_observed_stalled_locks:max) <= 3
          )
          or on (target, group)
          sum by (target, group, owner) (client:lockdog_observed_stalled_locks:max)
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.group }}: renewal has stopped{{ with $labels.client }} in {{ . }}{{ end }}"
          description: The lock expires within seconds, and another worker can then take over the same job.
          runbook_url: docs/runbooks.md#lockdogwatchdogstalled

      # increase() misses what a counter had reached by its first sample, and a cron job's first
      # report can already carry its loss. So a series that was born while its endpoint was being
      # scraped counts in full. The other increase5m rules do the same.
      - record: group:lockdog_observed_ends:increase5m
        expr: |
          max by (target, group, owner, outcome, renewal) (
            (
              (lockdog_observed_ends_total{outcome=~"expired|vanished"} > 0 unless lockdog_observed_ends_total offset 5m)
              and count_over_time(lockdog_observed_ends_total{outcome=~"expired|vanished"}[5m])
                < on (job, instance) group_left () max by (job, instance) (sum_over_time(up[5m]))
            )
            or increase(lockdog_observed_ends_total{outcome=~"expired|vanished"}[5m]) > 0
          )

      - alert: LockdogRenewedLockExpired
        expr: max by (target, group, owner) (group:lockdog_observed_ends:increase5m{outcome="expired", renewal="expected"})
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.group }}: a lock that was being renewed has expired"
          description: Its holder died, or is still working without the lock.
          runbook_url: docs/runbooks.md#lockdogrenewedlockexpired

      - alert: LockdogLocksVanished
        expr: max by (target, group, owner) (group:lockdog_observed_ends:increase5m{outcome="vanished"})
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.group }}: Redis dropped a held lock"
          description: The key went before its deadline during an eviction, restart or failover.
          runbook_url: docs/runbooks.md#lockdoglocksvanished

      - record: group:lockdog_losses:increase5m
        expr: |
          max by (target, service, group, reason) (
            (
              (lockdog_losses_total > 0 unless lockdog_losses_total offset 5m)
              and count_over_time(lockdog_losses_total[5m])
                < on (job, instance) group_left () max by (job, instance) (sum_over_time(up[5m]))
            )
            or increase(lockdog_losses_total[5m]) > 0
          )

      # The other reasons are ends that the application asked for.
      - alert: LockdogLockLost
        expr: max by (target, service, group) (group:lockdog_losses:increase5m{reason=~"expired|gone|lease_ended"})
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.group }}: {{ $labels.service }} lost a lock while working under it"
          description: Unless the work stopped at once or is fenced, two workers may have overlapped.
          runbook_url: docs/runbooks.md#lockdoglocklost

      - alert: LockdogRedisDown
        expr: max by (target) (lockdog_redis_up) == 0
        for: 15s
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.target }}: no agent can reach Redis"
          description: If the holders cannot reach it either, every lock is lost when its lease ends.
          runbook_url: docs/runbooks.md#lockdogredisdown

      # A stall's alert resolves when the key expires, and an outage's when Redis returns, which is
      # just when their consequences start to fire. This outlasts them.
      - alert: LockdogRecentlyPaged
        expr: |
          group by (target, group, paged) (
            label_replace(
              last_over_time(ALERTS{
                alertname=~"Lockdog(WatchdogStalled|RenewedLockExpired|LocksVanished|RedisDown)",
                alertstate="firing"
              }[10m]),
              "paged", "$1", "alertname", "(.*)"
            )
          )
        labels:
          severity: none
        annotations:
          summary: "{{ or $labels.group $labels.target }}: {{ $labels.paged }} fired in the last 10 minutes"
          description: This alert only keeps the consequences of that one from paging again.
          runbook_url: docs/runbooks.md#lockdogrecentlypaged

      # A TTL stays this low for seconds only, so a slower group would miss it.
      - alert: LockdogTtlLow
        expr: min by (target, group, owner) (lockdog_observed_ttl_margin_ratio) < 0.25
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.group }}: a lock has far less TTL than the group renews at"
          description: It is under a quarter of the TTL at which its renewal usually comes.
          runbook_url: docs/runbooks.md#lockdogttllow

  - name: lockdog-tickets
    interval: 30s
    rules:
      # From a counter, so a stall that no scrape saw is a ticket too.
      - alert: LockdogStallRecovered
        expr: |
          max by (target, group, owner) (
            (
              (lockdog_observed_recoveries_total{basis!="inferred"} > 0 unless lockdog_observed_recoveries_total offset 15m)
              and count_over_time(lockdog_observed_recoveries_total[15m])
                < on (job, instance) group_left () max by (job, instance) (sum_over_time(up[15m]))
            )
            or increase(lockdog_observed_recoveries_total{basis!="inferred"}[15m]) > 0
          )
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.group }}: a renewal came late, but in time"
          description: No lock was lost. A longer pause of the same kind would lose one.
          runbook_url: docs/runbooks.md#lockdogstallrecovered

      - alert: LockdogFixedLeaseExpired
        expr: max by (target, group, owner) (group:lockdog_observed_ends:increase5m{outcome="expired", renewal="none"})
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.group }}: a fixed lease ran out instead of being released"
          description: The work probably outran its lease and went on without the lock.
          runbook_url: docs/runbooks.md#lockdogfixedleaseexpired

      - alert: LockdogFixedLeaseNearlyUsed
        expr: |
          max by (target, group, owner) (increase(lockdog_observed_late_releases_total[15m])) > 0
          or on (group)
          max by (target, group) (increase(lockdog_near_lease_holds_total[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.group }}: a hold used over 80% of its fixed lease"
          description: A slightly slower run will outlast the lease.
          runbook_url: docs/runbooks.md#lockdogfixedleasenearlyused

      - record: group:lockdog_renewal_failures:increase5m
        expr: |
          sum by (target, service, group) (
            max by (target, service, group, kind, reason) (increase(lockdog_renewal_failures_total{target!=""}[5m]))
            or increase(lockdog_renewal_failures_total{target=""}[5m])
          )

      # One batch holds many locks, so the count of failures alone would report every hiccup.
      - alert: LockdogRenewalsFailing
        expr: |
          group:lockdog_renewal_failures:increase5m > 10
          and
          max by (target, service, group) (increase(lockdog_renewal_failed_batches_total[5m])) >= 2
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.group }}: renewals by {{ $labels.service }} keep failing"
          description: Over 10 failed in 5 minutes, in more than one batch. They are retried while the lease lasts.
          runbook_url: docs/runbooks.md#lockdogrenewalsfailing

      # A quantile is the same whether one agent or two report its histogram. `for` outlasts the
      # window, so that one slow renewal in a quiet group is not enough.
      - alert: LockdogRenewalsSlow
        expr: |
          histogram_quantile(0.99,
            sum by (target, service, group, le) (rate(lockdog_renewal_duration_seconds_bucket[5m]))
          ) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.group }}: renewals by {{ $labels.service }} take over 100 ms"
          description: The 99th percentile has been this high for 10 minutes. Redis or the network is slow.
          runbook_url: docs/runbooks.md#lockdogrenewalsslow

      - alert: LockdogRenewalsLate
        expr: |
          histogram_quantile(0.99,
            sum by (target, service, group, le) (rate(lockdog_renewal_lag_seconds_bucket[5m]))
          ) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.group }}: {{ $labels.service }} sends renewals over 1 s late"
          description: The 99th percentile has been this high for 10 minutes. The process is short of CPU or is being paused.
          runbook_url: docs/runbooks.md#lockdogrenewalslate

      - alert: LockdogLockHeldTooLong
        expr: max by (target, group, owner) (lockdog_observed_overheld_locks) > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.group }}: a lock is held for longer than the group's limit"
          description: A watchdog keeps the lock of a hung worker for ever.
          runbook_url: docs/runbooks.md#lockdoglockheldtoolong

      - alert: LockdogLockWithoutTtl
        expr: max by (target, group, owner) (lockdog_observed_locks{state="immortal"}) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.group }}: a lock has no TTL"
          description: If its holder dies, nobody can take it until a person removes it.
          runbook_url: docs/runbooks.md#lockdoglockwithoutttl

      - alert: LockdogLongWaits
        expr: |
          histogram_quantile(0.99,
            sum by (target, service, group, le) (rate(lockdog_wait_duration_seconds_bucket[5m]))
          ) > 10
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.group }}: {{ $labels.service }} waits over 10 s for the lock"
          description: The 99th percentile has been this high for 10 minutes.
          runbook_url: docs/runbooks.md#lockdoglongwaits

      - alert: LockdogReleasesFailing
        expr: |
          max by (target, service, group) (
            (
              (lockdog_release_failures_total > 0 unless lockdog_release_failures_total offset 5m)
              and count_over_time(lockdog_release_failures_total[5m])
                < on (job, instance) group_left () max by (job, instance) (sum_over_time(up[5m]))
            )
            or increase(lockdog_release_failures_total[5m]) > 0
          )
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.group }}: {{ $labels.service }} failed to release a lock"
          description: Waiters are held up until a retry succeeds or the lease ends.
          runbook_url: docs/runbooks.md#lockdogreleasesfailing

      - record: service:lockdog_process_watchdogs:min10m
        expr: max by (target, service) (min_over_time(lockdog_process_watchdogs[10m]))

      # Many locks are no fault. A floor that keeps rising is.
      - alert: LockdogWatchdogsPilingUp
        expr: |
          service:lockdog_process_watchdogs:min10m > 100
          and service:lockdog_process_watchdogs:min10m > 1.2 * service:lockdog_process_watchdogs:min10m offset 20m
        for: 45m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.service }}: ever more locks are being renewed in one process"
          description: Their number has been growing for 45 minutes, so guards are probably being leaked.
          runbook_url: docs/runbooks.md#lockdogwatchdogspilingup

      - alert: LockdogServerHazard
        expr: max by (target, hazard) (lockdog_hazard{severity="critical", acknowledged="false"}) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.target }}: Redis is about to lose locks ({{ $labels.hazard }})"
          description: Run lockdog doctor for the finding and its fix.
          runbook_url: docs/runbooks.md#lockdogserverhazard

      # Locks without a TTL have an alert of their own, which names the group.
      - alert: LockdogServerHazard
        expr: max by (target, hazard) (lockdog_hazard{severity="warning", acknowledged="false", hazard!="immortal_locks"}) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.target }}: Redis can lose or strand locks ({{ $labels.hazard }})"
          description: Run lockdog doctor for the finding and its fix.
          runbook_url: docs/runbooks.md#lockdogserverhazard

      # By target rather than by `up`, so it needs no job name and one of two agents may be away.
      - alert: LockdogAgentDown
        expr: |
          (group by (target) (last_over_time(lockdog_redis_up[1d])) unless on (target) lockdog_redis_up)
          or absent_over_time(lockdog_redis_up[1d])
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: '{{ or $labels.target "Redis" }}: no lockdog agent is reporting'
          description: No stall can be caught until one is back.
          runbook_url: docs/runbooks.md#lockdogagentdown

      - alert: LockdogAgentBlind
        expr: |
          max by (target) (lockdog_sweep_coverage_ratio) < 1
          or max by (target) (lockdog_agent_degraded{feature=~"scan|values"}) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.target }}: the agent cannot see every lock"
          description: A stall among the locks that it cannot see goes unnoticed.
          runbook_url: docs/runbooks.md#lockdogagentblind

      - alert: LockdogAgentBehind
        expr: |
          min by (target) (lockdog_probe_lag_seconds) > 3
          or min by (target) (lockdog_sweep_age_seconds) > 1800
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.target }}: the agent is falling behind"
          description: Its verdicts come late, perhaps only after a lock has expired.
          runbook_url: docs/runbooks.md#lockdogagentbehind

      - alert: LockdogAgentAtCap
        expr: max by (target, cap) (lockdog_cap_reached{cap!="key_series"}) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.target }}: the agent has reached its cap on {{ $labels.cap }}"
          description: What lies past the cap is left out or merged.
          runbook_url: docs/runbooks.md#lockdogagentatcap
