name: shop
description: The shop in staging, in production and for each pull request
runtime:
  name: python
  options:
    toolchain: pip
    virtualenv: .venv
options:
  refresh: always
config:
  # Written once, for every environment. Each environment's file merges its stacks over this.
  eventstack:defaults:
    value:
      ingress:
        className: nginx
        tls: {secretName: wildcard-tls}
      broker:
        url: nats://nats.infra.svc:4222
      postgres:
        url: postgresql://shop@db.data.svc:5432
        password: {secret: shop-db, key: password, namespace: data}
      workloads:
        resources:
          requests: {cpu: 100m, memory: 128Mi}
      modules:
        orders:
          image: registry.example.com/shop/orders
          version: v1.0.0
          http: {path: /orders}
          readiness: default
          database: {migrate: {}}
          publishes: true
        shipping:
          image: registry.example.com/shop/shipping
          version: v1.0.0
          readiness: default
          database: {migrate: {}}
          consumes: [orders]
