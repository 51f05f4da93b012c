# Deploys the main branch to each environment in turn, and stops at the first that fails.
name: Deploy

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions: {}

# One run at a time, and none is cut off. No other workflow may share the group: it would cancel a run that waits.
concurrency:
  group: deploy
  cancel-in-progress: false

env:
  # For `version: {env: GIT_SHA}`.
  GIT_SHA: ${{ github.sha }}

jobs:
  up:
    if: github.ref == 'refs/heads/main'
    runs-on: ubuntu-latest
    timeout-minutes: 120
    strategy:
      max-parallel: 1
      matrix:
        stack: [staging, production]
    environment: ${{ matrix.stack }}
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/eventstack
        with:
          role: ${{ vars.AWS_ROLE_ARN }}
          region: ${{ vars.AWS_REGION }}
          cluster: ${{ vars.CLUSTER }}
          organization: ${{ vars.PULUMI_ORGANIZATION }}
          token-scope: ${{ vars.PULUMI_TOKEN_SCOPE }}
          backend: ${{ vars.PULUMI_BACKEND_URL }}
          # As long as the job may run. The role's maximum session duration has to allow it.
          seconds: 7200
      - name: Deploy
        env:
          STACK: ${{ matrix.stack }}
          PULUMI_BACKEND_URL: ${{ vars.PULUMI_BACKEND_URL }}
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
        run: |
          # A secret that is not set arrives as empty text, which Pulumi would take for the passphrase.
          [ -n "$PULUMI_CONFIG_PASSPHRASE" ] || unset PULUMI_CONFIG_PASSPHRASE
          # Pulumi passes over a misplaced key or YAML document, and `up` would remove what stands in it.
          eventstack check --stack "$STACK"
          pulumi up --stack "$STACK" --refresh --yes --non-interactive
