"""What record.py deploys for a new release. A fixture has its own copy, so changing this leaves the old ones alone.

Addresses that differ from run to run come in by `{env: …}`, which keeps them out of the state.
"""

from tests.adoption import former
from tests.dapr.builders import injected, workload
from tests.stack.planning import POSTGRES, module

NATS = {"url": {"env": "NATS_URL"}}
_STORAGE = {"mountPath": "/data", "size": "1Gi", "claims": 1}


def stack(name):
    orders = module(
        database={"migrate": {"shutdown": True}},
        preUpgrade=[{"name": "backup", "since": "v1.0.0"}],
        postUpgrade=[{"name": "reindex"}],
        cronJobs={"tidy": {"schedule": "0 3 1 1 *"}},
        publishes=True,
        configs={"app": {"mount": True, "data": {"mode": "a"}}},
        secrets={"keys": {"mount": True, "data": {"vault": {"generate": "password", "encrypts": True}}}},
        services={"api": {"http": {"path": "/orders"}, "dapr": {}}, "worker": {"replicas": 2, "disruptionBudget": {}}},
    )
    own = {
        "host": "shop.example.com",
        "postgres": POSTGRES,
        "broker": NATS,
        # The pods would otherwise be given this run's address.
        "workloads": {"env": {"PUBLISHER_NATS_URL": "nats://nats.infra.svc:4222"}},
        "networkPolicies": True,
        "modules": {
            "orders": orders,
            "shipping": module(
                consumes=["orders"], resources={"requests": {"cpu": "100m"}}, autoscaler={"maxReplicas": 2}
            ),
        },
    }
    formance = {
        "host": "pay.example.com",
        "versionSet": "v3.2",
        "postgres": POSTGRES,
        "broker": {"url": "kafka://kafka.infra.svc:9092"},
        "modules": {key: {"from": "formance"} for key in ("gateway", "auth", "ledger")},
    }
    light = {"light": True, "renamedFrom": f"{name}-lamp", "modules": {"web": module(), "mail": module(oauthClient={})}}
    reader = module(
        publishes=["mall.placed"],
        renamedFrom="sales",
        consumers={"audit": {"subjects": ["mall.>"], "maxDeliver": 3, "deadLetters": True}},
        buckets=["carts"],
        database={"role": "own"},
        env={"NATS_URL": "nats://nats.infra.svc:4222"},
    )
    mall = {
        "postgres": POSTGRES,
        "broker": NATS,
        "streams": {"mall": {"subjects": ["mall.>"], "retention": "interest"}},
        "buckets": {"carts": {"ttl": "1h"}, "invoices": {"type": "objectStore"}},
        "modules": {
            "orders": reader,
            # No pod is wanted: the simulated node has no volumes.
            "cache": module(services={"cache": {"replicas": 0, "storage": {"data": _STORAGE}}}),
        },
    }
    stacks = {name: own, f"{name}-pay": formance, f"{name}-light": light, f"{name}-mall": mall}
    # Its takeover is open.
    stacks[f"{name}-old"] = {"adopt": True, "modules": {"orders": module(selector=former.SELECTOR)}}
    return {
        "config": {"stacks": stacks},
        "secrets": {"db": "p@ss word"},
        "adopted": {f"{name}-old": [former.deployment(), former.service()]},
    }


def broker(_name):
    consumers = {"archiver": {"ackWait": "1m", "filterSubjects": ["readings.hot"]}, "alarms": {"paused": True}}
    streams = {
        "readings": {"subjects": ["readings.>"], "maxAge": "72h", "keepOnDelete": True, "consumers": consumers},
        "tasks": {"subjects": ["tasks.*"], "retention": "workqueue", "consumers": {"worker": {}}},
    }
    # So many that the guard's list is stored as one text.
    many = {f"meter-{number}": {} for number in range(50)}
    return {"config": {"brokers": {"telemetry": {**NATS, "streams": streams}, "meters": {**NATS, "streams": many}}}}


def emqx(name):
    api = {"url": {"env": "EMQX_API_URL"}, "username": "sandbox", "password": {"config": "emqx"}}
    edge = {"namespace": name, "selector": {"app": "emqx"}, "api": api}
    return {
        "config": {"emqx": {"edge": edge | {"service": {"type": "NodePort"}}, "pinned": edge | {"backends": "pinned"}}},
        "secrets": {"emqx": "sandbox"},
        "namespaces": [name],
        "listeners": {"tcp:default": 1883, "ssl:default": 8883},
    }


def dapr(name):
    return {
        "config": {"dapr": {"namespaces": [name], "manifests": ["cart.json"], "appProtocol": True, "adopt": True}},
        "files": {"cart.json": injected(workload("cart", "cart", namespace=name, metrics_port="9091"))},
        "namespaces": [name],
        "objects": [injected(workload("till", "till", namespace=name))],
    }


ENVIRONMENTS = {"stack": stack, "broker": broker, "emqx": emqx, "dapr": dapr}
