config:
  eventstack:stacks:
    kiosk:
      charts:
        nats: {chart: charts/nats, values: {storage: {size: 1Gi}}}
        cache: {chart: charts/cache}
      manifests: [k8s/]
      broker: # the chart makes up the password, once
        url: "nats://nats.{stack}.svc:4222"
        username: app
        password: {secret: nats, key: password}
      streams:
        "{stack}": {subjects: ["{stack}.orders.>"], maxAge: 7d}
      buckets:
        "{stack}-progress": {ttl: 24h}
      modules:
        till:
          <<: &relay {image: eventstack.local/shop, version: v1.0.0, args: [relay]}
          publishes: ["{stack}.orders.placed"]
          dependsOn: [cache]
          env:
            CACHE_URL: {secret: cache, key: url}
            GREETING: {configMap: signs, key: greeting}
        books:
          <<: *relay
          buckets: ["{stack}-progress"]
          consumers:
            books: {subjects: ["{stack}.orders.placed"]}
