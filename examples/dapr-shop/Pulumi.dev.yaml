# yaml-language-server: $schema=../../eventstack.schema.json
config:
  eventstack:stacks:
    shop-{environment}:
      host: "{environment}.shop.example.com"
      ingress: {className: nginx, tls: {}}
      networkPolicies: true
      broker: {url: {env: NATS_URL}}
      postgres: {url: "postgresql://admin@db.data.svc:5432", password: {env: POSTGRES_PASSWORD}}
      streams:
        "{stack}": {subjects: ["{stack}.>"], maxAge: 7d}
      workloads:
        env: {ENVIRONMENT: "{environment}", TOPIC_PREFIX: "{stack}"}

      dapr:
        components:
          pubsub: {from: broker, scopes: [baskets, orders, payments, mail]}
          carts:
            type: state.redis
            metadata:
              redisHost: cache:6379
              redisPassword: {secret: cache-login, key: password}
            scopes: [baskets]
        subscriptions:
          checked-out: {pubsub: pubsub, topic: "{stack}.checked-out", route: /events/checked-out, scopes: [orders]}
          ordered: {pubsub: pubsub, topic: "{stack}.ordered", route: /events/ordered, scopes: [payments]}
          paid: {pubsub: pubsub, topic: "{stack}.paid", route: /events/paid, scopes: [orders, mail]}
        configurations:
          traced:
            tracing: {samplingRate: "0.1", zipkin: {endpointAddress: "http://zipkin.tracing.svc:9411/api/v2/spans"}}

      serviceAccounts:
        payments:
          rules:
            - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}

      modules:
        gateway:
          image: nginxinc/nginx-unprivileged:1.29.1
          port: 8080
          http:
            servicePort: 80
            paths: [/api, {path: /healthz, pathType: Exact}]
          readiness: /healthz
          configs:
            routes: {files: [gateway], mountPath: /etc/nginx/conf.d}
          dapr: {configuration: traced}

        accounts:
          image: registry.example.com/shop/accounts
          version: {env: GIT_SHA}
          database: {role: own, migrate: {}}
          dapr: {configuration: traced}
        catalog:
          image: registry.example.com/shop/catalog
          version: {env: GIT_SHA}
          dependsOn: [cache]
          database: {role: own, migrate: {}}
          env:
            CACHE_URL: {concat: ["redis://:", {secret: cache-login, key: password}, "@cache:6379/1"]}
          dapr: {configuration: traced}
        baskets:
          image: registry.example.com/shop/baskets
          version: {env: GIT_SHA}
          dependsOn: [cache]
          dapr: {configuration: traced}
        orders:
          image: registry.example.com/shop/orders
          version: {env: GIT_SHA}
          database: {role: own, migrate: {}}
          dapr: {configuration: traced}
        payments:
          image: registry.example.com/shop/payments
          version: {env: GIT_SHA}
          serviceAccountName: payments
          secrets:
            keys: {data: {SIGNING_KEY: {generate: rsa}, WEBHOOK_TOKEN: {generate: password}}}
          envFrom: [{secret: payments-keys}]
          dapr: {configuration: traced}

        # A worker has no Service. Its port is for its own sidecar, which brings it the events.
        mail:
          image: registry.example.com/shop/mail
          version: {env: GIT_SHA}
          http: false
          port: 3000
          dapr: {configuration: traced}

        cache:
          image: redis:8.2.1
          http: false
          ports: {redis: {port: 6379}}
          readiness: {tcpSocket: {port: redis}}
          args: [redis-server, --appendonly, "yes", --requirepass, $(PASSWORD)]
          secrets:
            login: {data: {password: {generate: password}}}
          env:
            PASSWORD: {secret: cache-login, key: password}
          storage:
            data: {mountPath: /data, size: 1Gi}
          sidecars:
            exporter:
              image: oliver006/redis_exporter:v1.77.0
              env:
                REDIS_PASSWORD: {secret: cache-login, key: password}
              ports: {metrics: {port: 9121}}
