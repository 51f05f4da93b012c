# yaml-language-server: $schema=eventstack.schema.json
config:
  # Name the cluster, so that this environment cannot land on another:
  # kubernetes:context: my-cluster
  eventstack:stacks:
    hello-{environment}:
      modules:
        hello:
          image: registry.k8s.io/e2e-test-images/agnhost
          version: "2.53"
          args: [netexec, --http-port=8080]
