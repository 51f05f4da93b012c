# Reviews each pull request. These jobs run its code, so they cannot write to the repository: comment.yml posts the result.
name: Review

on: pull_request

permissions: {}

concurrency:
  group: review-${{ github.event.pull_request.number }}
  cancel-in-progress: true

env:
  COMMIT: ${{ github.event.pull_request.head.sha }}
  # For `version: {env: GIT_SHA}`.
  GIT_SHA: ${{ github.event.pull_request.head.sha }}
  RUN_URL: ${{ github.server_url }}/${{ github.repository }}/actions/runs/${{ github.run_id }}

jobs:
  preview:
    # To keep all credentials away from unmerged code, delete this job and the `if` of the next.
    if: github.event.pull_request.head.repo.full_name == github.repository && github.actor != 'dependabot[bot]'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        stack: [staging, production]
    environment: ${{ matrix.stack }}-preview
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
      - name: Preview
        env:
          STACK: ${{ matrix.stack }}
          PULUMI_BACKEND_URL: ${{ vars.PULUMI_BACKEND_URL }}
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
        run: |
          mkdir -p "$RUNNER_TEMP/review"
          code=0
          eventstack review --stack "$STACK" --commit "$COMMIT" --link "$RUN_URL" \
            --full "$RUNNER_TEMP/review/full.md" > "$RUNNER_TEMP/review/comment.md" || code=$?
          cat "$RUNNER_TEMP/review/comment.md" >> "$GITHUB_STEP_SUMMARY"
          # 2 is a change, and 3 a destructive one.
          case "$code" in 0 | 2 | 3) ;; *) exit "$code" ;; esac
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: review-${{ matrix.stack }}
          path: ${{ runner.temp }}/review
          overwrite: true
          retention-days: 14

  offline:
    if: github.event.pull_request.head.repo.full_name != github.repository || github.actor == 'dependabot[bot]'
    runs-on: ubuntu-latest
    timeout-minutes: 15
    strategy:
      fail-fast: false
      matrix:
        stack: [staging, production]
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v7
        with:
          # The merge commit, and the base as its first parent.
          fetch-depth: 2
          persist-credentials: false
      - uses: ./.github/actions/eventstack
      - name: Compare with the base
        env:
          STACK: ${{ matrix.stack }}
        run: |
          mkdir -p "$RUNNER_TEMP/review"
          code=0
          eventstack review --stack "$STACK" --base "$(git rev-parse --short HEAD^1)" --commit "$COMMIT" --link "$RUN_URL" \
            --full "$RUNNER_TEMP/review/full.md" > "$RUNNER_TEMP/review/comment.md" || code=$?
          cat "$RUNNER_TEMP/review/comment.md" >> "$GITHUB_STEP_SUMMARY"
          case "$code" in 0 | 2 | 3) ;; *) exit "$code" ;; esac
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: review-${{ matrix.stack }}
          path: ${{ runner.temp }}/review
          overwrite: true
          retention-days: 14
