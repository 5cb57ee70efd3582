global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: truenear
    authorization:
      credentials_file: /run/secrets/read-only-api-key
    static_configs:
      - targets: ["node-1:6333", "node-2:6333", "node-3:6333"]
