# Removes the environments of closed pull requests that ephemeral.yml missed, or failed to remove.
name: Sweep

on:
  schedule:
    - cron: "43 */6 * * *"
  workflow_dispatch:

permissions: {}

concurrency: sweep

jobs:
  sweep:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    environment: pull-requests
    permissions:
      contents: read
      id-token: write
      pull-requests: read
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
      - name: Remove the environments of closed pull requests
        shell: python
        env:
          TOKEN: ${{ github.token }}
          PULUMI_BACKEND_URL: ${{ vars.PULUMI_BACKEND_URL }}
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
        run: |
          import json, os, re, shutil, subprocess, sys, urllib.request

          env = os.environ
          headers = {"Authorization": f"Bearer {env.pop('TOKEN')}"}

          def is_closed(number):
              url = f"{env['GITHUB_API_URL']}/repos/{env['GITHUB_REPOSITORY']}/pulls/{number}"
              with urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=30) as answer:
                  return json.load(answer)["state"] == "closed"

          stacks = json.loads(subprocess.check_output(["pulumi", "stack", "ls", "--json", "--non-interactive"]))
          failures = []
          for name in (stack["name"] for stack in stacks if re.fullmatch("pr-[1-9][0-9]*", stack["name"])):
              try:
                  if is_closed(name.removeprefix("pr-")):
                      shutil.copy("Pulumi.pr.yaml", f"Pulumi.{name}.yaml")
                      subprocess.check_call(["pulumi", "destroy", "--stack", name, "--remove", "--yes", "--non-interactive"])
              except (OSError, subprocess.CalledProcessError) as error:
                  failures.append(f"{name} is left: {error}")
          sys.exit("\n".join(failures) or None)
