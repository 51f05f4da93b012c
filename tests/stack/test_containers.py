"""Workers, sidecars, `envFrom`, configs from files and composed secrets."""

import base64

import pytest

from eventstack.model.kubernetes.used_keys import VALUES_HASH
from eventstack.model.kubernetes.workloads import pod_spec
from eventstack.program.offline import check_text
from tests.stack.planning import POSTGRES, Planned, effective_env, errors, module

PROXY = {"image": "ghcr.io/tools/proxy:v2.0.0", "ports": {"sql": {"port": 5432, "service": False}}, "startup": "tcp"}


def app(stack=None, values=None, **settings):
    return Planned({**(stack or {}), "modules": {"app": module(**settings)}}, values)


def values_hash(planned):
    return planned.get("Deployment", "app")["spec"]["template"]["metadata"]["annotations"][VALUES_HASH]


@pytest.mark.parametrize("light", [False, True])
def test_a_worker_has_no_port_probe_or_service(light):
    planned = app({"light": light}, http=False)
    container = planned.container("acme" if light else "app")
    assert container.keys().isdisjoint({"ports", "readinessProbe", "lifecycle"})
    assert "PORT" not in effective_env(container, [])
    assert (planned.names("Service"), planned.plan.outputs["services"]["app"]) == ([], {"module": "app"})


def test_http_false_wins_over_a_definition_and_loses_to_a_nearer_layer():
    worker = Planned({"modules": {"app": {"definition": lambda _: module(http={"path": "/"}), **module(http=False)}}})
    assert worker.names("Service") + worker.names("Ingress") == []
    assert app(http=False, versions={"v1.0.0": {"http": True}}).names("Service") == ["app"]


def test_a_module_that_names_only_further_ports_is_probed_on_one_of_them():
    def probed(**settings):
        planned = app(**settings)
        assert planned.warnings == []
        return planned.container("app").get("readinessProbe", {}).get("tcpSocket", {}).get("port")

    ports = {"redis": {"port": 6379}}
    assert probed(ports=ports | {"debug": {"port": 6060, "service": False}}) == 6379
    assert probed(ports={"dns": {"port": 53, "protocol": "UDP"}}) is None
    assert probed(ports={"web": {"port": 8080}}) == 8080
    for word_on_http in ({"http": {}}, {"liveness": "default"}, {"startup": {"httpGet": {"path": "/"}}}):
        assert probed(ports=ports, **word_on_http) == 8080
    assert [port["port"] for port in app(ports=ports).get("Service", "app")["spec"]["ports"]] == [8080, 6379]
    cache = app(ports=ports, http=False)
    assert (cache.warnings, [port["port"] for port in cache.get("Service", "app")["spec"]["ports"]]) == ([], [6379])


def test_a_modules_sidecar_runs_hardened_and_mirrored_in_its_pods_and_jobs_with_only_what_it_asks_for():
    proxy = PROXY | {"env": {"TOKEN": {"config": "token"}}, "volumeMounts": [{"name": "login", "mountPath": "/login"}]}
    planned = app(
        {"postgres": POSTGRES, "images": {"mirrors": {"ghcr.io": "mirror.local"}}},
        sidecars={"proxy": proxy},
        env={"OWN": "1"},
        envFrom=[{"secret": "partner"}],
        secrets={"login": {"data": {"key": {"config": "key"}}}},
        initContainers=[{"name": "wait"}],
        database={"migrate": {}},
        preUpgrade=[{"name": "alone", "sidecars": {"proxy": None}}],
        cronJobs={"tidy": {"schedule": "@daily"}},
    )
    holders = planned.job("app/create-database"), planned.job("app/migrate"), planned.get("CronJob", "app-tidy")
    for pod in (planned.pod("app"), *map(pod_spec, holders)):
        sidecar = pod["initContainers"][0]
        assert (sidecar["image"], sidecar["restartPolicy"]) == ("mirror.local/tools/proxy:v2.0.0", "Always")
        assert sidecar["securityContext"] == pod["containers"][0]["securityContext"]
        assert sidecar["startupProbe"]["tcpSocket"] == {"port": 5432}
        assert (effective_env(sidecar, planned.manifests), "envFrom" in sidecar) == ({"TOKEN": "<config token>"}, False)
        assert [mount["name"] for mount in sidecar["volumeMounts"]] == ["eventstack-tmp", "secret-login"]
        assert [volume["name"] for volume in pod["volumes"]] == ["eventstack-tmp", "secret-login"]
        assert [mount["name"] for mount in pod["containers"][0]["volumeMounts"]] == ["eventstack-tmp"]
    assert [each["name"] for each in planned.pod("app")["initContainers"]] == ["proxy", "wait"]
    assert "initContainers" not in pod_spec(planned.job("app/pre-upgrade-alone"))
    assert ["envFrom" in pod_spec(each)["containers"][0] for each in holders] == [False, True, True]


def test_in_light_mode_equal_sidecars_are_one_and_others_must_not_clash():
    stack = {"light": True, "workloads": {"sidecars": {"proxy": PROXY}}, "modules": {"a": module(), "b": module()}}
    pod = Planned(stack).pod("acme")
    assert [each["name"] for each in pod["initContainers"]] == ["a-proxy"]
    assert {mount["name"] for mount in pod["initContainers"][0]["volumeMounts"]} <= {v["name"] for v in pod["volumes"]}
    stack["modules"]["b"]["sidecars"] = {"proxy": {"args": ["other"]}}
    assert "both use port 5432" in errors(stack)[0]


@pytest.mark.parametrize(
    "settings",
    [
        {"envFrom": [{"secret": "app-keys", "prefix": "K_"}]},
        {"sidecars": {"proxy": {"envFrom": [{"secret": "app-keys"}]}}},
        {"sidecars": {"proxy": {"volumeMounts": [{"name": "keys", "mountPath": "/keys"}]}}},
        {"env": {"URL": {"concat": ["redis://:", {"config": "key"}, "@cache"]}}},
    ],
)
def test_pods_restart_for_a_value_that_reaches_them_by(settings):
    secrets = {"keys": {"data": {"key": {"config": "key"}}}}
    hashes = [values_hash(app(values={"config key": text}, secrets=secrets, **settings)) for text in "aab"]
    assert hashes[0] == hashes[1] != hashes[2]


def test_env_from_has_the_shape_of_kubernetes_and_may_define_any_variable():
    sources = [{"secret": "partner"}, {"configMap": "flags", "prefix": "FLAG_", "optional": True}]
    planned = app(envFrom=sources, env={"URL": "$(PARTNER_HOST)/v1"})
    assert planned.container("app")["envFrom"] == [
        {"secretRef": {"name": "partner"}},
        {"prefix": "FLAG_", "configMapRef": {"name": "flags", "optional": True}},
    ]
    assert planned.warnings == []


def test_a_composed_value_is_joined_as_text_and_kept_in_a_secret():
    url = {"concat": ["redis://$(X):", {"urlEncoded": {"config": "key"}}, "@cache/", {"config": "key"}]}
    planned = app(values={"config key": "p@ss/ é"}, env={"URL": url})
    assert planned.env("app")["URL"] == "redis://$(X):p%40ss%2F%20%C3%A9@cache/p@ss/ é"
    assert "redis" not in str(planned.pod("app"))


def test_a_composed_value_replaces_an_inherited_source_and_its_references_are_checked():
    checked = check_text("""
config:
  eventstack:defaults: {modules: {app: {image: "app:v1.0.0", env: {URL: {secret: old, key: url}}}}}
  eventstack:stacks: {acme: {modules: {app: {env: {URL: {concat: [a, {config: missing}]}}}}}}
""")
    [error] = map(str, checked.errors)
    assert "modules.app.env.URL: `eventstack:secrets` has no text named `missing`" in error


def test_configs_take_files_and_folders_byte_for_byte(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "conf.d/deeper").mkdir(parents=True)
    files = {"main.conf": "\ufeffé {stack}\r\n".encode(), "conf.d/logo.png": b"\x89PNG", "conf.d/.DS_Store": b"x"}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    configs = {"web": {"mount": True, "files": ["main.conf", "conf.d"], "data": {"a": "1"}}}
    planned = app(configs=configs)
    made = planned.get("ConfigMap", "app-web")
    assert made["data"] == {"a": "1", "main.conf": "\ufeffé {stack}\r\n"}
    assert made["binaryData"] == {"logo.png": base64.b64encode(b"\x89PNG").decode()}
    assert ["conf.d/deeper is left out" in warning for warning in planned.warnings] == [True]
    (tmp_path / "conf.d/logo.png").write_bytes(b"\x89GIF")
    assert values_hash(app(configs=configs)) != values_hash(planned)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["nothing"], "files[0]: there is no file nothing"),
        (["empty"], "files[0]: the folder empty has no files"),
        (["a b"], "files[0]: the name of a b cannot be a key"),
        (["large", "./large"], "files[1]: the config has the key `large` already"),
        (["large", "larger"], "files[1]: with larger it is over 1 MiB"),
        (["x" * 300], "files[0]: "),
    ],
)
def test_a_file_that_cannot_be_used_is_named(tmp_path, monkeypatch, files, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    for name in ("a b", "large", "larger"):
        (tmp_path / name).write_text("x" * 600_000)
    [error] = errors({"modules": {"app": module(configs={"web": {"files": files}})}})
    assert error.startswith(f"modules.app.configs.web.{message}")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"envFrom": [{}]}, "envFrom[0]: this names no source"),
        ({"envFrom": [{"secret": "a", "configMap": "b"}]}, "envFrom[0]: both `secret` and `configMap`"),
        ({"envFrom": [{"secretRef": {"name": "a"}}]}, "envFrom[0].secretRef: unknown key. Here that is `secret: NAME`"),
        ({"environment": {}}, "environment: unknown key. Here that is `env: {NAME: value}`"),
        ({"env_file": ".env"}, "env_file: unknown key. Here that is `envFrom: "),
        ({"livenessProbe": {}}, "livenessProbe: unknown key. Here that is `liveness`"),
        ({"services": {"a": {"dependsOn": []}}}, "services.a.dependsOn: unknown key. Here that is `after`"),
        (
            {"configs": {"a": {"data": {"b": {"file": "b"}}}}},
            "configs.a.data.b: `{file: …}` is a sensitive value. List",
        ),
        ({"http": "no"}, "http: expected a mapping"),
        ({"sidecars": {"app": {}}}, "sidecars: another container of the pod is named `app`"),
        ({"sidecars": {"a": {"startup": "tcp"}}}, "sidecars.a.startup: this probe needs a port"),
        ({"sidecars": {"a": {"ports": {"web": {"port": 8080}}}}}, "ports: two ports have the same number"),
        ({"sidecars": {"a": {"volumeMounts": [{"name": "x", "mountPath": "/x"}]}}}, "sidecars.a.volumeMounts: there"),
        ({"env": {"A": {"concat": ["hunter2"]}}}, "env.A: no part of this is a sensitive value"),
        ({"env": {"A": {"concat": [{"generate": "uuid"}]}}}, "env.A.concat[0]: a generated value needs a key"),
        ({"version": {"config": "tag"}}, "version: this cannot be read from there"),
    ],
)
def test_mistakes(settings, message):
    [error] = errors({"modules": {"app": module(**settings)}})
    assert error.startswith(f"modules.app.{message}")
