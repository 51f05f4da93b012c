# Deploys the main branch to each environment in turn, and stops at the first that fails.
# A release that is unwell is taken back. With the repository variables PROMOTE_FROM and PROMOTE_TO, it then proposes
# the versions that run in the one environment for the other, as a pull request.
name: Deploy

on:
  push:
    branches: [main]
  workflow_dispatch:
    inputs:
      force:
        description: Deploy even a release that was rolled back
        type: boolean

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
          # A rollback runs an earlier commit.
          fetch-depth: 0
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
          WATCH: ${{ vars.WATCH }}
          FORCE: ${{ inputs.force && 'yes' || '' }}
          PULUMI_BACKEND_URL: ${{ vars.PULUMI_BACKEND_URL }}
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
        run: |
          # A secret that is not set arrives as empty text, which Pulumi would take for the passphrase.
          [ -n "$PULUMI_CONFIG_PASSPHRASE" ] || unset PULUMI_CONFIG_PASSPHRASE
          # Pulumi passes over a misplaced key or YAML document, and `up` would remove what stands in it.
          eventstack check --stack "$STACK"
          set -o pipefail
          eventstack deploy --stack "$STACK" --watch "${WATCH:-5m}" --yes ${FORCE:+--force} | tee -a "$GITHUB_STEP_SUMMARY"

  promote:
    if: vars.PROMOTE_FROM != '' && vars.PROMOTE_TO != ''
    needs: up
    runs-on: ubuntu-latest
    timeout-minutes: 30
    environment: ${{ vars.PROMOTE_FROM }}-preview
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
      - name: Write the promotion
        env:
          FROM: ${{ vars.PROMOTE_FROM }}
          TO: ${{ vars.PROMOTE_TO }}
          PULUMI_BACKEND_URL: ${{ vars.PULUMI_BACKEND_URL }}
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
        run: |
          mkdir "$RUNNER_TEMP/promotion"
          eventstack promote "$FROM" "$TO" > "$RUNNER_TEMP/promotion/changes.txt"
          git diff > "$RUNNER_TEMP/promotion/changes.patch"
      - uses: actions/upload-artifact@v7
        with:
          name: promotion
          path: ${{ runner.temp }}/promotion
          retention-days: 1

  # This job may write to the repository, so it runs none of the project's code and has no login.
  propose:
    needs: promote
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v7
      - uses: actions/download-artifact@v8
        with:
          name: promotion
          path: ${{ runner.temp }}/promotion
      - name: Open or update the pull request
        env:
          FROM: ${{ vars.PROMOTE_FROM }}
          TO: ${{ vars.PROMOTE_TO }}
          GH_TOKEN: ${{ github.token }}
        run: |
          changes="$RUNNER_TEMP/promotion/changes" branch="promote/$TO" title="Promote $FROM to $TO"
          open=$(gh pr list --head "$branch" --json number,isCrossRepository --jq '.[] | select(.isCrossRepository | not) | .number')
          if [ ! -s "$changes.patch" ]; then
            [ -z "$open" ] || gh pr close "$open" --delete-branch
            exit 0
          fi
          git apply --index "$changes.patch"
          git -c user.name='github-actions[bot]' -c user.email='github-actions[bot]@users.noreply.github.com' commit -m "$title"
          git push --force origin "HEAD:refs/heads/$branch"
          # Indented text is a code block, whatever it holds.
          head -n 500 "$changes.txt" | sed 's/^/    /' > "$changes.md"
          if [ -n "$open" ]; then
            gh pr edit "$open" --body-file "$changes.md"
          else
            gh pr create --head "$branch" --title "$title" --body-file "$changes.md"
          fi
