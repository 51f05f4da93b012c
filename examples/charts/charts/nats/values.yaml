image: nats:2.15-alpine
user: app
password: "" # By default the chart makes one up.
storage:
  size: 10Gi
  className: ""
