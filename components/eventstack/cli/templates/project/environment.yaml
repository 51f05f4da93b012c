# yaml-language-server: $schema=eventstack.schema.json
config:
  # Name the cluster, so that this environment cannot land on another:
  # kubernetes:context: my-cluster
  eventstack:stacks:
    hello-{environment}:
      modules:
        hello:
          image: docker.io/traefik/whoami
          version: v1.10.3
          args: [--port=8080]
