config:
  kubernetes:context: production
  eventstack:stacks:
    shop:
      host: shop.example.com
      namespaceLabels:
        pod-security.kubernetes.io/enforce: restricted
      networkPolicies: true
      broker:
        url: nats://nats.infra.svc:4222?replicas=3
      postgres:
        ca: {secret: shop-db, key: ca.crt, namespace: data}
      workloads:
        replicas: 2
        disruptionBudget: {maxUnavailable: 1}
        topologySpreadConstraints:
          - {maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: ScheduleAnyway}
      modules:
        orders:
          autoscaler: {minReplicas: 3, maxReplicas: 10}
