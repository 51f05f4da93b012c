# Each tenant is a Pulumi stack of its own. Its entry is merged over the defaults in Pulumi.yaml.
context: eventstack-sandbox
canary: acme
tenants:
  acme: {}
  globex:
    modules:
      orders: {replicas: 3}
  initech:
    light: true
