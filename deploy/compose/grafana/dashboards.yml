apiVersion: 1
providers:
  - name: lockdog
    type: file
    options:
      path: /etc/lockdog/dashboards
