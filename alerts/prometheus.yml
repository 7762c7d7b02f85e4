# Scrape settings that get a page out before a stalled 30 s lease ends. The host names are the
# Compose stack's; put your own in their place.
rule_files:
  - lockdog.rules.yml

scrape_configs:
  - job_name: lockdog
    scrape_interval: 5s
    scrape_timeout: 4s
    static_configs:
      - targets: ["agent:19121"]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]
