"""The workflows: linted, held to their rules, and their scripts run. GitHub itself is a stand-in on loopback."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml

from sandbox import REPOSITORY
from tests.stack.planning import module

EXAMPLES, TEMPLATES = REPOSITORY / "examples", REPOSITORY / "components/eventstack/cli/templates/github"
WORKFLOWS = {file.stem: yaml.safe_load(file.read_text()) for file in sorted(EXAMPLES.glob("workflows/*.yml"))}
JOBS = {f"{name}/{key}": job for name, workflow in WORKFLOWS.items() for key, job in workflow["jobs"].items()}
OURS = "github.event.pull_request.head.repo.full_name == github.repository"


def script(job):
    return next(step["run"] for step in JOBS[job]["steps"] if "run" in step)


def test_the_examples_are_what_init_writes():
    def files(root):
        found = (*root.glob("workflows/*"), *root.glob("actions/*/*"))
        return {file.relative_to(root): file.read_text() for file in found}

    assert files(EXAMPLES) == files(TEMPLATES)


def test_actionlint_accepts_them(eventstack, folder, tool):
    eventstack("init", "--workflows")
    (folder / ".git").mkdir()
    ended = subprocess.run([tool("actionlint"), "-verbose"], capture_output=True, text=True, check=False)
    assert ended.returncode == 0, ended.stdout
    assert f"Linting {len(WORKFLOWS)} files" in ended.stderr


@pytest.mark.parametrize("name", JOBS)
def test_least_privilege(name):
    workflow, job = WORKFLOWS[name.partition("/")[0]], JOBS[name]
    text, writes = json.dumps(job), {scope for scope, level in job["permissions"].items() if level == "write"}
    has_credentials = "secrets." in text or "id-token" in writes
    assert workflow["permissions"] == {}
    assert writes <= ({"id-token"} if "actions/checkout" in text else {"pull-requests"})
    assert not any("${{" in step.get("run", "") for step in job["steps"])
    assert not has_credentials or "environment" in job
    if has_credentials and "pull_request" in workflow[True]:  # YAML 1.1 reads `on` as true
        assert job["if"].startswith(OURS)
        assert "||" not in job["if"]


def test_a_pull_requests_environment_comes_and_goes(project, cluster, unique):
    name = unique("pr-")
    stack = project(name="hello", stack="unused")
    stack.run("eventstack", "init", "new", "--name", "hello", "--workflows")
    (stack.directory / "new/.venv").symlink_to(sys.prefix)
    (stack.directory / "new/pip.py").write_text((stack.directory / "pip.py").read_text())

    def run(action):
        commands = f"cd new; rm -f Pulumi.{name}.yaml\n{script('ephemeral/environment')}"
        stack.run("bash", "-ec", commands, env={"STACK": name, "ACTION": action})

    run("opened")
    assert cluster.get("deployment", "hello", f"hello-{name}")["status"]["availableReplicas"] == 1
    run("closed")
    assert cluster.get("namespace", f"hello-{name}") is None
    assert not stack.state_file.with_name(f"{name}.json").exists()


def test_config_that_pulumi_would_pass_over_is_not_deployed(project, cluster, unique):
    name = unique("acme")
    stack = project({"stacks": {name: {"modules": {"app": module()}}}})
    deploy, file = ("bash", "-ec", script("deploy/up")), stack.directory / "Pulumi.test.yaml"
    stack.run(*deploy, env={"STACK": "test"})
    file.write_text(text := "---\n---\n" + file.read_text())
    refused = stack.run(*deploy, env={"STACK": "test"}, check=False)
    assert (refused.code, cluster.names("deployments", name), file.read_text()) == (1, ["app"], text)
    assert "Pulumi reads only a file's first document" in refused.text


@pytest.mark.parametrize("job", ["review/preview", "review/offline"])
@pytest.mark.parametrize(("review_code", "step_code"), [(0, 0), (1, 1), (2, 0), (3, 0)])
def test_only_a_failed_review_fails_its_job_and_it_leaves_a_comment_too(folder, job, review_code, step_code):
    commands = f"eventstack() {{ echo the comment; return {review_code}; }}; git() {{ :; }}\n{script(job)}"
    env = {"PATH": os.defpath, "RUNNER_TEMP": str(folder), "GITHUB_STEP_SUMMARY": "summary"}
    assert subprocess.run(["bash", "-ec", commands], env=env, check=False).returncode == step_code
    assert (folder / "review/comment.md").read_text() == (folder / "summary").read_text() == "the comment\n"


class GitHub(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query = parse_qs(url.query)
        if url.path == "/repos/acme/platform/pulls":
            self.answer([{"number": 7, "head": {"sha": "new"}}] if query["head"] == ["fork:fix/a&b"] else [])
        else:
            assert url.path == "/repos/acme/platform/issues/7/comments"
            self.answer(self.server.comments[(int(query["page"][0]) - 1) * 100 :][:100])

    def do_POST(self):
        self.server.comments.append({"id": len(self.server.comments), "user": {"login": "github-actions[bot]"}})
        self.store(-1)

    def do_PATCH(self):
        self.store(int(self.path.removeprefix("/repos/acme/platform/issues/comments/")))

    def store(self, index):
        self.server.comments[index] |= json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.answer({})

    def answer(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


@pytest.fixture
def github():
    with HTTPServer(("127.0.0.1", 0), GitHub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_one_comment_per_stack_is_edited_in_place(github, write, folder):
    quoted = "<!-- eventstack comment: staging -->\nsomeone's copy"
    github.comments = [{"id": n, "user": {"login": "someone"}, "body": quoted} for n in range(150)]

    def comment(stack, review, sha="new"):
        repository = {"full_name": "fork/platform", "owner": {"login": "fork"}}
        run = {"head_sha": sha, "head_branch": "fix/a&b", "head_repository": repository, "html_url": "run"}
        write("review/comment.md", review)
        env = {
            "GITHUB_EVENT_PATH": str(write("event.json", json.dumps({"workflow_run": run}))),
            "GITHUB_API_URL": f"http://127.0.0.1:{github.server_port}",
            "GITHUB_REPOSITORY": "acme/platform",
            "RUNNER_TEMP": str(folder),
        }
        command = [sys.executable, "-c", script("comment/comment")]
        subprocess.run(command, env=env | {"STACK": stack, "TOKEN": "token"}, check=True)

    comment("staging", "first")
    comment("production", "")
    comment("staging", "second")
    comment("staging", "outdated", sha="old")
    staging, production = (each["body"] for each in github.comments[150:])
    assert staging.endswith("fork's own code.\n\nsecond")
    assert "the review did not finish" in production
    assert {each["body"] for each in github.comments[:150]} == {quoted}
