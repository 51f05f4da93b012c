"""The workflows: linted, held to their rules, and their scripts run. GitHub and Vault are stand-ins on loopback."""

import contextlib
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
from tests.cli.repository import Repository
from tests.stack.planning import module

EXAMPLES, TEMPLATES = REPOSITORY / "examples", REPOSITORY / "components/eventstack/cli/templates/github"
WORKFLOWS = {file.stem: yaml.safe_load(file.read_text()) for file in sorted(EXAMPLES.glob("workflows/*.yml"))}
JOBS = {f"{name}/{key}": job for name, workflow in WORKFLOWS.items() for key, job in workflow["jobs"].items()}
SET_UP = yaml.safe_load((EXAMPLES / "actions/eventstack/action.yml").read_text())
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
    runs_the_project = "./.github/actions/eventstack" in text
    assert writes <= ({"id-token"} if runs_the_project else {"pull-requests", *(["contents"] * ("propose" in name))})
    assert not any("${{" in step.get("run", "") for step in job["steps"])
    assert not has_credentials or "environment" in job
    if has_credentials and "pull_request" in workflow[True]:  # YAML 1.1 reads `on` as true
        assert job["if"].startswith(OURS)
        assert "||" not in job["if"]


def set_up_step(action):
    return next(step for step in SET_UP["runs"]["steps"] if step.get("uses", "").startswith(f"{action}@"))


@pytest.mark.parametrize("name", [name for name, job in JOBS.items() if "id-token" in job["permissions"]])
def test_a_job_can_log_in_to_pulumi_cloud_and_its_credentials_outlast_it(name):
    given = next(step["with"] for step in JOBS[name]["steps"] if step.get("uses") == "./.github/actions/eventstack")
    pulumi, aws = set_up_step("pulumi/auth-actions"), set_up_step("aws-actions/configure-aws-credentials")
    assert given["organization"] == "${{ vars.PULUMI_ORGANIZATION }}"
    assert pulumi["with"]["organization"] == "${{ inputs.organization }}"
    assert pulumi["with"]["token-expiration"] == aws["with"]["role-duration-seconds"] == "${{ inputs.seconds }}"
    assert int(given.get("seconds", SET_UP["inputs"]["seconds"]["default"])) >= JOBS[name]["timeout-minutes"] * 60


@pytest.mark.parametrize(
    ("name", "commit"),
    [
        ("ephemeral", "event.pull_request.head.sha"),
        ("review", "event.pull_request.head.sha"),
        ("deploy", "sha"),
        ("drift", "sha"),
    ],
)
def test_a_workflow_that_runs_the_program_passes_the_commit(name, commit):
    assert (
        yaml.safe_load((EXAMPLES / f"workflows/{name}.yml").read_text())["env"]["GIT_SHA"]
        == f"${{{{ github.{commit} }}}}"
    )


def test_none_needs_an_event_that_public_repositories_block():
    assert [name for name, workflow in WORKFLOWS.items() if "pull_request_target" in workflow[True]] == []


@pytest.fixture
def new_project(project):
    """What `init --workflows` writes, with a backend that has no pull request's stack yet."""
    created = project(name="hello", stack="unused")
    created.run("eventstack", "init", "new", "--name", "hello", "--workflows")
    for name in ("Pulumi.pr.yaml", "__main__.py"):
        created.write(name, (created.directory / "new" / name).read_text())
    return created


def run_ephemeral(project, stack, action, check=True, **env):
    (project.directory / f"Pulumi.{stack}.yaml").unlink(missing_ok=True)  # each run has a new checkout
    env |= {"STACK": stack, "ACTION": action}
    return project.run("bash", "-ec", script("ephemeral/environment"), env=env, check=check)


def test_a_pull_requests_environment_comes_and_goes_under_its_key_service(new_project, cluster, unique):
    name, file = unique("pr-"), new_project.directory / "Pulumi.pr.yaml"
    file.write_text(f"secretsprovider: hashivault://previews\n{file.read_text()}")
    state = new_project.state_file.with_name(f"{name}.json")
    with serving(Vault) as vault:
        address = f"http://127.0.0.1:{vault.server_port}"
        new_project.env |= {"PULUMI_CONFIG_PASSPHRASE": "", "VAULT_ADDR": address, "VAULT_SERVER_URL": address}
        run_ephemeral(new_project, name, "opened")
        provider = json.loads(state.read_text())["checkpoint"]["latest"]["secrets_providers"]
        assert (provider["type"], provider["state"]["url"]) == ("cloud", "hashivault://previews")
        assert cluster.get("deployment", "hello", f"hello-{name}")["status"]["availableReplicas"] == 1
        run_ephemeral(new_project, name, "closed")
    assert cluster.get("namespace", f"hello-{name}") is None
    assert not state.exists()


def test_a_pull_request_gets_no_environment_from_an_empty_passphrase_or_unread_config(new_project):
    refused = run_ephemeral(new_project, "pr-1", "opened", check=False, PULUMI_CONFIG_PASSPHRASE="")
    assert (refused.code != 0, "passphrase must be set" in refused.text) == (True, True)
    file = new_project.directory / "Pulumi.pr.yaml"
    file.write_text(file.read_text().replace("config:", "confg:"))
    refused = run_ephemeral(new_project, "pr-1", "opened", check=False)
    assert (refused.code, "Did you mean `config`?" in refused.text) == (1, True)
    assert not new_project.state_file.with_name("pr-1.json").exists()


def test_a_deployment_takes_no_empty_passphrase(folder):
    commands = f"eventstack() {{ echo $1 ${{PULUMI_CONFIG_PASSPHRASE-none}}; [ $1 = check ]; }}\n{script('deploy/up')}"
    for given, passed in (("", "none"), ("word", "word")):
        env = {"PATH": os.defpath, "PULUMI_CONFIG_PASSPHRASE": given, "GITHUB_STEP_SUMMARY": "summary"}
        ended = subprocess.run(["bash", "-ec", commands], env=env, capture_output=True, text=True, check=False)
        assert (ended.returncode, ended.stdout) == (1, f"check {passed}\ndeploy {passed}\n")


@pytest.mark.parametrize(
    ("version", "is_open", "command"), [("v2", "", "create"), ("v2", "7", "edit"), ("v1", "7", "close"), ("v1", "", "")]
)
def test_a_promotion_has_one_pull_request(folder, write, version, is_open, command):
    write("work/Pulumi.prod.yaml", "version: v1\n")
    steps = f"""
        git init -q --bare origin; cd work; git init -q; git remote add origin ../origin; git add .
        git -c user.name=T -c user.email=t@example.com commit -qm First
        eventstack() {{ echo 'version: {version}' > Pulumi.prod.yaml; echo '``` @all'; }}
        gh() {{ if [ $2 = list ]; then echo {is_open}; else printf $2 > ../asked; fi; }}
        {script("deploy/promote")}
        git checkout -q .
        {script("deploy/propose")}
    """
    env = {"PATH": os.defpath, "RUNNER_TEMP": str(folder), "FROM": "staging", "TO": "prod"}
    write("asked", "")
    subprocess.run(["bash", "-ec", steps], env=env, check=True, capture_output=True)
    assert (folder / "asked").read_text() == command
    if version == "v2":
        assert (
            subprocess.check_output(["git", "-C", "origin", "show", "promote/prod:Pulumi.prod.yaml"])
            == b"version: v2\n"
        )
        assert (folder / "promotion/changes.md").read_text() == "    ``` @all\n"


def test_the_sweep_removes_only_what_github_says_is_closed(new_project, cluster, github):
    github.states = {"812": "open", "813": "closed"}
    run_ephemeral(new_project, "pr-813", "opened")
    (new_project.directory / "Pulumi.pr-813.yaml").unlink()
    for name in ("pr-811", "pr-812", "pr-813-copy"):
        new_project.state_file.with_name(f"{name}.json").write_text(new_project.state_text())
    api = {"GITHUB_API_URL": f"http://127.0.0.1:{github.server_port}", "GITHUB_REPOSITORY": "acme/platform"}

    swept = new_project.run("python", "-c", script("sweep/sweep"), env=api | {"TOKEN": "token"}, check=False)

    assert (swept.code, "pr-811 is left: HTTP Error 404" in swept.text) == (1, True)
    assert cluster.get("namespace", "hello-pr-813") is None
    left = {file.stem for file in new_project.state_file.parent.glob("*.json")}
    assert left == {"unused", "pr-811", "pr-812", "pr-813-copy"}


def test_config_that_pulumi_would_pass_over_is_not_deployed(project, cluster, unique):
    name = unique("acme")
    stack = project({"stacks": {name: {"modules": {"app": module()}}}})
    deploy, file = ("bash", "-ec", script("deploy/up")), stack.directory / "Pulumi.test.yaml"
    stack.env |= {"STACK": "test", "WATCH": "1s", "GITHUB_STEP_SUMMARY": str(stack.directory.with_name("summary"))}
    Repository(stack).commit()
    assert "has no earlier good release" in stack.run(*deploy).stdout
    file.write_text(text := "---\n---\n" + file.read_text())
    refused = stack.run(*deploy, check=False)
    assert (refused.code, cluster.names("deployments", name), file.read_text()) == (1, ["app"], text)
    assert "Pulumi reads only a file's first document" in refused.text


@pytest.mark.parametrize("job", ["review/preview", "review/offline"])
@pytest.mark.parametrize(("review_code", "step_code"), [(0, 0), (1, 1), (2, 0), (3, 0)])
def test_only_a_failed_review_fails_its_job_and_it_leaves_a_comment_too(folder, job, review_code, step_code):
    commands = f"eventstack() {{ echo the comment; return {review_code}; }}; git() {{ :; }}\n{script(job)}"
    env = {"PATH": os.defpath, "RUNNER_TEMP": str(folder), "GITHUB_STEP_SUMMARY": "summary"}
    assert subprocess.run(["bash", "-ec", commands], env=env, check=False).returncode == step_code
    assert (folder / "review/comment.md").read_text() == (folder / "summary").read_text() == "the comment\n"


class StandIn(BaseHTTPRequestHandler):
    def body(self):
        return json.loads(self.rfile.read(int(self.headers["Content-Length"])))

    def answer(self, body, status=200):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


class Vault(StandIn):
    """A transit engine whose ciphertext is the plain text."""

    def do_PUT(self):
        [text] = self.body().values()
        self.answer({"data": {"ciphertext": text, "plaintext": text}})


class GitHub(StandIn):
    def do_GET(self):
        url = urlsplit(self.path)
        query = parse_qs(url.query)
        if url.path == "/repos/acme/platform/pulls":
            self.answer([{"number": 7, "head": {"sha": "new"}}] if query["head"] == ["fork:fix/a&b"] else [])
        elif url.path.startswith("/repos/acme/platform/pulls/"):
            state = self.server.states.get(url.path.rpartition("/")[2])
            self.answer({"state": state}, 200 if state else 404)
        else:
            assert url.path == "/repos/acme/platform/issues/7/comments"
            self.answer(self.server.comments[(int(query["page"][0]) - 1) * 100 :][:100])

    def do_POST(self):
        self.server.comments.append({"id": len(self.server.comments), "user": {"login": "github-actions[bot]"}})
        self.store(-1)

    def do_PATCH(self):
        self.store(int(self.path.removeprefix("/repos/acme/platform/issues/comments/")))

    def store(self, index):
        self.server.comments[index] |= self.body()
        self.answer({})


@contextlib.contextmanager
def serving(stand_in):
    with HTTPServer(("127.0.0.1", 0), stand_in) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def github():
    with serving(GitHub) as server:
        yield server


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
