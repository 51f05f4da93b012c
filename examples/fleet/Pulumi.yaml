name: fleet
description: One Pulumi stack for each tenant
runtime:
  name: python
  options:
    toolchain: pip
    virtualenv: .venv
options:
  refresh: always
config:
  eventstack:defaults:
    value:
      host: "{environment}.example.com"
      broker:
        url: {env: NATS_URL}
      postgres:
        url: postgresql://shop@db.data.svc:5432
        password: {env: POSTGRES_PASSWORD}
      modules:
        orders:
          image: registry.example.com/shop/orders
          version: v1.0.0
          http: {path: /orders}
          database: {migrate: {}}
          publishes: true
        shipping:
          image: registry.example.com/shop/shipping
          version: v1.0.0
          consumes: [orders]
