# Routing for lockdog's alerts: a stall pages at once, and one cause is one page.
# Put your own receivers in place of the two webhooks.
route:
  receiver: ticket
  group_by: [alertname, target, group]
  group_wait: 30s
  group_interval: 5m
  repeat_interval: 12h
  routes:
    - matchers: [severity="none"]
      receiver: nobody

    # These race the lease or hold others back, so they do not wait.
    - matchers: [alertname=~"LockdogWatchdogStalled|LockdogRedisDown"]
      receiver: pager
      group_wait: 0s
      # A group that has notified says nothing more until this has passed.
      group_interval: 10s
      repeat_interval: 4h
      routes:
        # Where the holder is known, its stalls are one page however many groups it holds.
        - matchers: [client!=""]
          group_by: [alertname, target, client]
          group_interval: 1m

    # Here the harm is done, and 30 s lets the alert for its cause arrive first.
    - matchers: [severity="critical"]
      receiver: pager
      repeat_interval: 4h

receivers:
  - name: nobody
  - name: pager
    webhook_configs:
      - url: http://localhost:5001/pager
  - name: ticket
    webhook_configs:
      - url: http://localhost:5001/ticket

# An alert from an application's own endpoint has no target, so it is matched without one.
inhibit_rules:
  # An outage, and the 10 minutes in which its consequences still fire.
  - source_matchers: [alertname="LockdogRedisDown"]
    target_matchers: [alertname=~"Lockdog(WatchdogStalled|TtlLow|AgentBlind|AgentBehind|ServerHazard)"]
    equal: [target]
  - source_matchers: [paged="LockdogRedisDown"]
    target_matchers:
      - &outage_effects alertname=~"Lockdog(RenewedLockExpired|LocksVanished|LockLost|FixedLeaseExpired|StallRecovered|Renewals.*|ReleasesFailing|LongWaits)"
    equal: [target]
  - source_matchers: [paged="LockdogRedisDown"]
    target_matchers: [*outage_effects, target=""]

  # A dead holder: its lock stalls, runs low, expires, and is reported lost if it wakes.
  - source_matchers: [paged="LockdogWatchdogStalled"]
    target_matchers: [alertname=~"Lockdog(TtlLow|RenewedLockExpired)"]
    equal: [target, group]
  - source_matchers: [&lock_gone paged=~"Lockdog(WatchdogStalled|RenewedLockExpired|LocksVanished)"]
    target_matchers: [alertname="LockdogLockLost"]
    equal: [target, group]
  - source_matchers: [*lock_gone]
    target_matchers: [alertname="LockdogLockLost", target=""]
    equal: [group]
