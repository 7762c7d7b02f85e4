apiVersion: v2
name: lockdog
description: An agent that catches stalled Redis locks before they expire, with its alerts and dashboards
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.23.0-0"
keywords: [redis, lock, redisson, prometheus]
