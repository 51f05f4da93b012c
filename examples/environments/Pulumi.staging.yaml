config:
  kubernetes:context: staging
  eventstack:stacks:
    shop:
      host: shop.staging.example.com
      debug: true
      modules:
        orders: {version: v1.1.0}
