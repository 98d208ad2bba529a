apiVersion: 1
datasources:
  - name: Tallygate Prometheus
    uid: tallygate-prometheus
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
