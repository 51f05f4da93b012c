config:
  eventstack:stacks:
    acme:
      host: acme.example.com
      ingress: {className: nginx, tls: {}}
      versionSet: v3.2
      postgres:
        url: postgresql://formance@postgres.data.svc:5432
        password: {env: POSTGRES_PASSWORD}
      broker:
        url: {env: NATS_URL}
      catalogs:
        formance:
          temporal: {address: "temporal.infra.svc:7233", namespace: acme}
      modules:
        gateway: {from: formance}
        auth:
          from: formance
          options:
            clients:
              backoffice: {scopes: ["ledger:read", "payments:read"]}
        ledger: {from: formance, replicas: 2}
        payments: {from: formance}
        wallets: {from: formance}
        webhooks: {from: formance}
        orchestration: {from: formance}
        reconciliation: {from: formance}
        transactionplane: {from: formance}
        # A module of your own. It is served at /api/invoices, calls the ledger with its own OAuth client,
        # reads the ledger's events, and publishes its own, which webhooks delivers.
        invoices:
          image: registry.example.com/invoices
          version: v1.0.0
          oauthClient: {scopes: ["ledger:read"]}
          consumes: [ledger]
          publishes: true
