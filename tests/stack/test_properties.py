"""Invariants of any plan."""

from hypothesis import given, settings
from hypothesis import strategies as st

from eventstack.model.kubernetes.names import fit_name, is_dns_label, is_dns_subdomain, is_label_value
from eventstack.model.kubernetes.workloads import pod_spec
from eventstack.model.opaque import with_labels
from tests.stack.planning import NATS, POSTGRES, check

# Few letters and a long shared start, so that cut names would collide. No hyphens, so that joined ones cannot.
names = st.builds(
    lambda stem, end: stem + end, st.sampled_from(["", "x" * 30, "x" * 60]), st.text("ab", min_size=1, max_size=3)
)
tags = st.sampled_from(["v1.0.0", "v1.0.0-RC.1", "v1.0.0_rc.1", "latest", "f" * 128])
data = st.dictionaries(names, st.just({"mount": True}), max_size=2)
services = st.fixed_dictionaries(
    {
        "http": st.just({}),
        "initContainers": st.just([{}, {}]),
        "env": st.dictionaries(names, st.just({"env": "X"}), max_size=3),
    }
)
modules = st.fixed_dictionaries(
    {
        "image": st.just("example.com/app"),
        "version": tags,
        "publishes": st.booleans(),
        "database": st.just({"migrate": {"shutdown": True}}),
        "services": st.dictionaries(names, services, min_size=1, max_size=3),
        "configs": data,
        "secrets": data,
        "cronJobs": st.dictionaries(names, st.just({"schedule": "@daily"}), max_size=2),
        "preUpgrade": st.lists(names, unique=True, max_size=2).map(lambda found: [{"name": name} for name in found]),
        "oauthClient": st.just({}),
    }
)
stacks = st.fixed_dictionaries(
    {
        "postgres": st.just(POSTGRES),
        "broker": st.just(NATS),
        "light": st.booleans(),
        "ephemeral": st.booleans(),
        "networkPolicies": st.just(True),
        "modules": st.dictionaries(names, modules, min_size=1, max_size=3),
    }
)
LIMITS = {"Service": 63, "Job": 63, "CronJob": 52}


@given(st.lists(st.text(min_size=1), min_size=2, max_size=2, unique=True), st.sampled_from([52, 63]))
def test_any_text_gives_a_valid_name_of_its_own(texts, limit):
    fitted = [fit_name("x" * 50, text, limit=limit) for text in texts]
    assert all(is_dns_label(name) and len(name) <= limit for name in fitted)
    assert fitted[0] != fitted[1]


@settings(max_examples=40)
@given(names, stacks)
def test_names_are_valid_and_unique(name, config):
    plan, findings = check(config, name=name)
    assert findings.errors == []
    manifests = with_labels(plan.manifests)
    identities = [(manifest["kind"], manifest["metadata"]["name"]) for manifest in manifests]
    assert len(set(identities)) == len(identities)
    assert len({step.key for step in plan.resources}) == len(plan.resources)
    databases = [module["database"] for module in plan.outputs["modules"].values()]
    assert len({database[:63] for database in databases}) == len(databases)
    for manifest, (kind, own_name) in zip(manifests, identities, strict=True):
        assert is_dns_subdomain(own_name)
        assert len(own_name) <= LIMITS.get(kind, 253)
        assert all(map(is_label_value, manifest["metadata"]["labels"].values()))
        assert all(len(key) <= 253 for key in manifest.get("data", ()))
        if kind in ("Deployment", "Job", "CronJob"):
            pod = pod_spec(manifest)
            containers = pod["containers"] + pod.get("initContainers", [])
            for items in (containers, pod["volumes"]):
                assert len({item["name"] for item in items if is_dns_label(item["name"])}) == len(items)
            mounted = {mount["name"] for container in containers for mount in container["volumeMounts"]}
            assert mounted == {volume["name"] for volume in pod["volumes"]}


def shuffled(tree, random):
    if isinstance(tree, dict):
        return {key: shuffled(tree[key], random) for key in random.sample(list(tree), len(tree))}
    return tree


@settings(max_examples=25)
@given(stacks, st.randoms(use_true_random=False))
def test_input_order_changes_nothing(config, random):
    first, second = (check(each)[0] for each in (config, shuffled(config, random)))
    assert first.manifests == second.manifests
    assert [(step.key, step.after) for step in first.resources] == [(step.key, step.after) for step in second.resources]
    assert [first.of(kind) == second.of(kind) for kind in ("Stream", "Consumer")] == [True, True]
