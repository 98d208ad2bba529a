apiVersion: 1
providers:
  - name: Tallygate
    type: file
    options:
      # Copy dashboards/tallygate.json into this folder.
      path: /var/lib/grafana/dashboards/tallygate
