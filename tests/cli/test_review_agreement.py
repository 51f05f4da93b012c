"""`review --base` and the engine's preview name the same changes, for random pairs of configs.

Each round compares a pair for each of several stacks and brokers. EVENTSTACK_REVIEW_ROUNDS sets how many there are.
"""

import json
import os
import random
from dataclasses import replace

from eventstack.program.offline import check_text
from eventstack.review.compare import compare
from eventstack.review.explain import review_of
from eventstack.review.formats import to_json

ROUNDS = int(os.environ.get("EVENTSTACK_REVIEW_ROUNDS", 3))
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
FILES = {
    "apiVersion": "v1",
    "kind": "PersistentVolumeClaim",
    "metadata": {"name": "files", "annotations": {"pulumi.com/skipAwait": "true"}},
    "spec": CLAIM,
}


def keys(kind, encrypts):
    return {"keys": {"mount": True, "data": {"main": {"generate": kind, "encrypts": encrypts}}}}


# The first choice is the likeliest, and None leaves the key out.
ORDERS = {
    "version": ["v1.0.0", "v1.1.0", "v1.2.0"],
    "env": [None, {"BATCH": "5"}, {"TOKEN": {"config": "token"}}, {"KEY": {"secret": "orders-own", "key": "a"}}],
    "secrets": [keys("password", True), keys("uuid", True), keys("password", False), None],
    "configs": [None, *({"main": {"mount": True, "data": {"a": text}}} for text in "12")],
    "database": [None, {"migrate": {}}, {"migrate": {"shutdown": True}}, {"name": "other", "migrate": {}}],
    "replicas": [None, 2],
    "http": [{}, {"path": "/orders"}],
    "postUpgrade": [None, [{"name": "reindex"}]],
    "dapr": [None, {}],
}
MAIL = {
    "consumes": [["orders"], {"from": ["orders"], "ackWait": "1m"}, {"from": ["orders"], "pull": True}, None],
    "disabled": [None, True],
    "cronJobs": [None, {"tidy": {"schedule": "0 3 1 1 *"}}],
}
STACK = {"objects": [None, [FILES]], "light": [None, True], "networkPolicies": [None, True], "disabled": [None, True]}
STREAM = {
    "maxAge": [None, "1h", "2h"],
    "storage": [None, "memory"],
    "consumers": [{"a": {}}, {"a": {"ackPolicy": "all"}}, {"a": {"maxDeliver": 3}, "b": {}}, None],
}


def draw(chance, choices):
    drawn = {key: options[0] if chance.random() < 0.5 else chance.choice(options) for key, options in choices.items()}
    return {key: value for key, value in drawn.items() if value is not None}


def random_config(chance, names, nats_url):
    def stack(name):
        orders = {"image": "example.com/orders", "publishes": True, **draw(chance, ORDERS)}
        orders["secrets"] = {"own": {"data": {"a": {"generate": chance.choice(["uuid", "password"])}}}} | orders.get(
            "secrets", {}
        )
        if "name" in orders.get("database", ()):
            orders["database"] = orders["database"] | {"name": f"{name}-other"}
        modules = {"orders": orders, "mail": {"image": "example.com/mail:v1.0.0", **draw(chance, MAIL)}}
        servers = {"broker": {"url": nats_url}, "postgres": {"url": "postgresql://app@db.example.com"}}
        return {**servers, "modules": modules, **draw(chance, STACK)}

    streams = {f"{name}-own": draw(chance, STREAM) for name in names if chance.random() < 0.8}
    return {
        "stacks": {name: stack(name) for name in names},
        "brokers": {"own": {"url": nats_url, "streams": streams}},
    }


def named(review):
    changes = {(each["action"], each["component"], each["kind"], each["name"]) for each in review["changes"]}
    return changes | {("job", each["component"], each["name"]) for each in review["jobs"]}


def assumed(config):
    """Whether a disabled module has a consumer, only the broker knows."""
    disabled = [name for name, stack in config["stacks"].items() if stack["modules"]["mail"].get("disabled")]
    actions = ("create", "update", "delete")
    return {(action, name, "Consumer", f"{name}/mail") for name in disabled for action in actions}


def losses(review):
    """Whether a stream or a consumer holds anything, only the broker knows."""
    found = [each["text"] for each in review["destructive"] if each["losesData"]]
    return {text for text in found if "stream" not in text and "consumer" not in text}


def test_both_name_the_same_changes(project, unique, nats_url):
    chance, names = random.Random(1), [unique("pair") for _ in range(3)]
    lost = ("{}-own", "{}/files", "{}:orders-keys/main", "{}-orders.database", "{}-other.database")
    consent = {"EVENTSTACK_ALLOW_LOSS": ",".join(each.format(name) for name in names for each in lost)}
    deployment = project(random_config(chance, names, nats_url), env=consent)
    deployment.set_secret("token", "first")

    def offline():
        deployment.save_config()
        return check_text((deployment.directory / "Pulumi.test.yaml").read_text(), "test")

    for _ in range(ROUNDS):
        deployment.up()
        base, unknown = offline(), assumed(deployment.config)
        deployment.config = random_config(chance, names, nats_url)
        if chance.random() < 0.3:
            deployment.set_secret("token", str(chance.random()))
        foreseen = json.loads(to_json(review_of(replace(compare(base, offline()), base="main"), "p", "test")))

        previewed = json.loads(deployment.run("eventstack", "review", "--stack=test", "--json", check=False).stdout)

        assert previewed["errors"] == []
        assert named(previewed)
        unknown |= assumed(deployment.config)
        assert named(foreseen) - unknown == named(previewed) - unknown
        assert losses(foreseen) == losses(previewed)
