# yaml-language-server: $schema=eventstack.schema.json
# One file for every pull request's environment: `{environment}` is pr-1, pr-2 and so on.
config:
  eventstack:stacks:
    hello-{environment}:
      # Closing the pull request removes everything, data included.
      ephemeral: true
      modules:
        hello:
          image: docker.io/traefik/whoami
          # To run the pull request's own build, write `version: {env: GIT_SHA}`.
          version: v1.10.3
          args: [--port=8080]
