# One file for any number of environments: pulumi up --stack pr-42 --config-file Pulumi.pr.yaml
config:
  kubernetes:context: staging
  eventstack:stacks:
    shop-{environment}:
      host: "{environment}.staging.example.com"
      ephemeral: true
      light: true
