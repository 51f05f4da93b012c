# Keeps one comment per stack on a pull request. It checks nothing out and runs none of the pull request's code.
name: Comment

on:
  workflow_run:
    workflows: [Review]
    types: [completed]

permissions: {}

jobs:
  comment:
    if: github.event.workflow_run.event == 'pull_request' && github.event.workflow_run.conclusion != 'cancelled'
    runs-on: ubuntu-latest
    timeout-minutes: 5
    strategy:
      fail-fast: false
      matrix:
        stack: [staging, production]
    concurrency: comment-${{ github.event.workflow_run.head_repository.id }}-${{ github.event.workflow_run.head_branch }}-${{ matrix.stack }}
    permissions:
      actions: read
      pull-requests: write
    steps:
      - uses: actions/download-artifact@v8
        # Without a review, the comment says so.
        continue-on-error: true
        with:
          name: review-${{ matrix.stack }}
          path: ${{ runner.temp }}/review
          run-id: ${{ github.event.workflow_run.id }}
          github-token: ${{ github.token }}
      - name: Write or edit the comment
        shell: python
        env:
          STACK: ${{ matrix.stack }}
          TOKEN: ${{ github.token }}
        run: |
          import itertools, json, os, pathlib, urllib.parse, urllib.request

          env = os.environ
          run = json.loads(pathlib.Path(env["GITHUB_EVENT_PATH"]).read_bytes())["workflow_run"]

          def call(method, path, body=None):
              url = f"{env['GITHUB_API_URL']}/repos/{env['GITHUB_REPOSITORY']}/{path}"
              headers = {"Authorization": f"Bearer {env['TOKEN']}", "Content-Type": "application/json"}
              data = body and json.dumps(body).encode()
              with urllib.request.urlopen(urllib.request.Request(url, data, headers, method=method), timeout=30) as answer:
                  return json.load(answer)

          def comments(number):
              pages = (call("GET", f"issues/{number}/comments?per_page=100&page={page}") for page in itertools.count(1))
              return itertools.chain.from_iterable(itertools.takewhile(bool, pages))

          # The artifact is the pull request's own word, so it chooses neither the pull request nor the comment.
          marker = f"<!-- eventstack comment: {env['STACK']} -->\n"
          file = pathlib.Path(env["RUNNER_TEMP"], "review", "comment.md")
          review = file.read_text(encoding="utf-8", errors="replace")[:65_000] if file.is_file() else ""
          review = review or f"### ❌ `{env['STACK']}`: [the review did not finish]({run['html_url']})"
          if run["head_repository"]["full_name"] != env["GITHUB_REPOSITORY"]:
              review = f"> Written by a fork's own code.\n\n{review}"

          head = urllib.parse.quote(f"{run['head_repository']['owner']['login']}:{run['head_branch']}")
          for pull in call("GET", f"pulls?state=open&head={head}"):
              if pull["head"]["sha"] != run["head_sha"]:
                  continue  # a newer commit has a review of its own
              ours = (c for c in comments(pull["number"]) if c["user"]["login"] == "github-actions[bot]")
              if found := next((c for c in ours if c["body"].startswith(marker)), None):
                  call("PATCH", f"issues/comments/{found['id']}", {"body": marker + review})
              else:
                  call("POST", f"issues/{pull['number']}/comments", {"body": marker + review})
