config:
  eventstack:stacks:
    mall:
      broker: {url: "nats://nats.infra.svc:4222"}
      streams:
        "{stack}": # the history of every order
          subjects: ["{stack}.events.>"]
          maxAge: 7d
        "{stack}-tasks": # each is kept until it is done
          subjects: ["{stack}.tasks.>"]
          retention: interest
      buckets:
        "{stack}-progress": {ttl: 24h}
      modules:
        baskets:
          <<: &relay {image: eventstack.local/shop, version: v1.0.0, args: [relay], buckets: ["{stack}-progress"]}
          publishes: ["{stack}.events.baskets.checked-out"]
          consumers:
            baskets-orders: {subjects: ["{stack}.events.orders.placed"]}
            baskets-parcels: {subjects: ["{stack}.events.parcels.*"]}
        orders:
          <<: *relay
          publishes: ["{stack}.events.orders.placed", "{stack}.tasks.charge"]
          consumers:
            orders-baskets: {subjects: ["{stack}.events.baskets.checked-out"], maxDeliver: 5, deadLetters: true}
            orders-payments: {subjects: ["{stack}.events.payments.>"]}
        payments:
          <<: *relay
          publishes: ["{stack}.events.payments.received", "{stack}.tasks.ship"]
          consumers:
            payments-charges: {subjects: ["{stack}.tasks.charge"], maxDeliver: 5, deadLetters: true}
            payments-parcels: {subjects: ["{stack}.events.parcels.sent"]}
        shipping:
          <<: *relay
          publishes: ["{stack}.events.parcels.sent"]
          consumers:
            shipping-tasks: {subjects: ["{stack}.tasks.ship"], ackWait: 1m, maxDeliver: 5, deadLetters: {maxAge: 14d}}
            shipping-orders: {subjects: ["{stack}.events.orders.placed"]}
        notices:
          <<: *relay
          publishes: ["{stack}.events.notices.sent"]
          consumers:
            notices-orders: {subjects: ["{stack}.events.orders.*", "{stack}.events.payments.*"]}
            notices-parcels: {subjects: ["{stack}.events.parcels.*"]}
