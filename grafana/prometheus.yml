global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # One job for each ledger, with all the hosts that share it. The queries count a job's ledger once.
  - job_name: tallygate
    static_configs:
      - targets: ["127.0.0.1:8790"]
