config:
  eventstack:defaults:
    host: "{stack}.example.com"
    broker:
      url: {env: NATS_URL}
    modules:
      tickets: {from: helpdesk}
      mail: {from: helpdesk}
  eventstack:stacks:
    acme:
      versionSet: spring
    globex:
      versionSet: autumn
      modules:
        tickets:
          options: {pageSize: 50}
          services:
            tickets: {replicas: 3}
        billing:
          image: registry.example.com/globex/billing:v1.0.0
          publishes: true
