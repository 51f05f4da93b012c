# Gives each pull request from this repository an environment of its own, from Pulumi.pr.yaml. Forks get none.
name: Ephemeral environment

on:
  pull_request:
    types: [opened, reopened, synchronize]
  # `pull_request` does not fire for one that closes with a merge conflict. This event runs only the base's code.
  pull_request_target:
    types: [closed]

permissions: {}

concurrency:
  group: ephemeral-${{ github.event.pull_request.number }}
  cancel-in-progress: false

jobs:
  environment:
    if: >-
      github.event.pull_request.head.repo.full_name == github.repository
      && github.event.pull_request.user.login != 'dependabot[bot]'
    runs-on: ubuntu-latest
    timeout-minutes: 60
    environment: pull-requests
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/eventstack
        with:
          role: ${{ vars.AWS_ROLE_ARN }}
          region: ${{ vars.AWS_REGION }}
          cluster: ${{ vars.CLUSTER }}
      - name: Deploy or remove
        env:
          STACK: pr-${{ github.event.pull_request.number }}
          ACTION: ${{ github.event.action }}
          PULUMI_BACKEND_URL: ${{ vars.PULUMI_BACKEND_URL }}
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
        run: |
          # First, so that the new stack takes the file's encryption settings.
          cp Pulumi.pr.yaml "Pulumi.$STACK.yaml"
          pulumi stack select --create "$STACK" --non-interactive
          if [ "$ACTION" = closed ]; then
            pulumi destroy --stack "$STACK" --remove --yes --non-interactive
          else
            pulumi up --stack "$STACK" --refresh --yes --non-interactive
          fi
