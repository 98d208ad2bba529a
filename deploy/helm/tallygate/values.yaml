# Required. The image that you built from deploy/Dockerfile and pushed, with its tag.
image: ""
imagePullSecrets: []

# Required. The name of a Secret that has TALLYGATE_DATABASE_URL. Each of its keys becomes a variable, so put the
# providers' keys in it too, and TALLYGATE_METRICS_TOKEN to open /metrics.
secret: ""

# The names by which clients reach the gateway through your ingress. The Service's own names are always accepted.
hosts: []

replicas: 2

# How long open calls may take to finish when a pod is stopped.
drainSeconds: 600

# More variables, such as TALLYGATE_TZ or HTTPS_PROXY.
env: {}

podAnnotations: {}

# An existing service account, for a cloud's workload identity.
serviceAccountName: ""

resources:
  requests:
    cpu: "1"
    memory: 512Mi
