config:
  kubernetes:context: kind-eventstack
  eventstack:defaults:
    # Lets `pulumi destroy` remove the data too, without asking by name.
    ephemeral: true
  eventstack:stacks:
    # The shop's URLs name this stack's Services, so it is deployed first and destroyed last.
    infra:
      objects:
        - apiVersion: v1
          kind: PersistentVolumeClaim
          metadata:
            name: nats
            annotations: {pulumi.com/skipAwait: "true"} # it is bound only once a pod uses it
          spec:
            accessModes: [ReadWriteOnce]
            resources: {requests: {storage: 1Gi}}
        - apiVersion: v1
          kind: PersistentVolumeClaim
          metadata:
            name: postgres
            annotations: {pulumi.com/skipAwait: "true"}
          spec:
            accessModes: [ReadWriteOnce]
            resources: {requests: {storage: 1Gi}}
      workloads:
        imagePullPolicy: IfNotPresent
      modules:
        nats:
          image: nats:2.15-alpine
          services:
            nats:
              single: true
              args: [--jetstream, --store_dir=/data]
              ports: {client: {port: 4222}}
              readiness: {tcpSocket: {port: client}, periodSeconds: 1}
              volumes: [{name: data, persistentVolumeClaim: {claimName: nats}}]
              volumeMounts: [{name: data, mountPath: /data}]
        postgres:
          image: postgres:17-alpine
          secrets:
            login:
              data: {password: {generate: password}}
          services:
            postgres:
              single: true
              ports: {sql: {port: 5432}}
              readiness: {tcpSocket: {port: sql}, periodSeconds: 1}
              podSecurityContext: {runAsUser: 70, runAsGroup: 70, fsGroup: 70}
              env:
                POSTGRES_USER: app
                POSTGRES_PASSWORD: {secret: postgres-login, key: password}
                PGDATA: /data/postgres
              volumes:
                - {name: data, persistentVolumeClaim: {claimName: postgres}}
                - {name: socket, emptyDir: {}}
              volumeMounts:
                - {name: data, mountPath: /data}
                - {name: socket, mountPath: /var/run/postgresql}
    shop:
      broker:
        url: nats://nats.infra.svc:4222
      postgres:
        url: postgresql://app@postgres.infra.svc:5432
        password: {secret: postgres-login, key: password, namespace: infra}
      modules:
        orders:
          image: eventstack.local/shop:v1.0.0
          args: [orders]
          readiness: default
          database: {migrate: {}}
          publishes: true
        shipping:
          image: eventstack.local/shop:v1.0.0
          args: [shipping]
          readiness: default
          database: {migrate: {}}
          consumes: [orders]
