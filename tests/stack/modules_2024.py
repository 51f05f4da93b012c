"""Formance's modules of 2024 at their newest, declared as any user would declare their own."""

from eventstack.stack.database import postgres
from eventstack.stack.definition import ANY_VERSION, ModuleDefinition

GATEWAY = "http://gateway:8000"
NO_AUTH = {"AUTH_ENABLED": "false"}
CONNECTION = {"STORAGE_POSTGRES_CONN_STRING": "$(POSTGRES_URI)"}
ONLY_POSTGRES = {"groups": {"stack": False, "telemetry": False, "broker": False}}
API = {"http": {"info": "/_info"}, "liveness": "default", "readiness": "off"}


def kafka(context):
    brokers = context.stack.spec.broker.url.removeprefix("kafka://").split(",")
    return {"BROKER": "kafka", "PUBLISHER_KAFKA_ENABLED": "true", "PUBLISHER_KAFKA_BROKER": " ".join(brokers)}


def client(*scopes):
    return {"scopes": ["openid", *(f"{name}:{access}" for name in scopes for access in ("read", "write"))]}


def migration(args, **env):
    return {"migrate": {"args": args, "shutdown": True, "env": env, **ONLY_POSTGRES}}


def control(context):
    secret = f"auth-client-{context.stack.name}-control"
    return {
        "port": 3000,
        "readiness": "off",
        "oauthClient": {"scopes": ["openid", "profile", "email", "offline"]},
        "groups": {"client": False},
        "resources": {"requests": {"memory": "512Mi"}},
        "secrets": {"cookies": {"data": {"key": {"generate": "password"}, "iv": {"generate": "password"}}}},
        "env": {
            "API_URL": GATEWAY,
            "ENCRYPTION_KEY": {"secret": "control-cookies", "key": "key"},
            "ENCRYPTION_IV": {"secret": "control-cookies", "key": "iv"},
            "CLIENT_ID": {"secret": secret, "key": "id"},
            "CLIENT_SECRET": {"secret": secret, "key": "secret"},
            "REDIRECT_URI": GATEWAY,
            "UNSECURE_COOKIES": "$(DEV)",
        },
    }


def ledger_v1(context):
    env = {"STORAGE_DRIVER": "postgres", "STORAGE_POSTGRES_CONN_STRING": "$(NUMARY_POSTGRES_URI)"}
    return {**API, "listen": "SERVER_HTTP_BIND_ADDRESS", "envPrefix": "NUMARY_", "database": {}, "env": env}


def ledger_v2(context):
    env = {"STORAGE_DRIVER": "postgres", **kafka(context), **NO_AUTH, **CONNECTION}
    return {
        "database": migration(["buckets", "upgrade-all"], **CONNECTION),
        "publishes": True,
        "services": {"ledger": {**API, "listen": "BIND", "env": env}},
    }


def wallets(context):
    return {**API, "listen": "LISTEN", "dependsOn": ["ledger"], "oauthClient": client("ledger"), "env": NO_AUTH}


def payments(context):
    env = {**kafka(context), **NO_AUTH, "POSTGRES_DATABASE_NAME": "$(POSTGRES_DATABASE)", "CONFIG_ENCRYPTION_KEY": ""}
    service = {**API, "liveness": "legacy", "listen": "LISTEN", "env": env}
    return {
        "database": migration(["migrate"], CONFIG_ENCRYPTION_KEY=""),
        "publishes": True,
        "services": {name: {**service, "args": [name, "serve"]} for name in ("api", "connectors")},
    }


def orchestration(context):
    temporal = ("ADDRESS", "NAMESPACE", "SSL_CLIENT_KEY", "SSL_CLIENT_CERT")
    topics = " ".join(context.stack.broker.topic(name) for name in ("ledger", "payments"))
    return {
        "dependsOn": ["ledger", "wallets", "payments"],
        "database": {},
        "oauthClient": client("ledger", "wallets", "payments"),
        "env": {
            "POSTGRES_DSN": "$(POSTGRES_URI)",
            "TEMPORAL_TASK_QUEUE": "$(STACK)",
            **{f"TEMPORAL_{name}": "" for name in temporal},
            **NO_AUTH,
        },
        "services": {
            "orchestration": {**API, "port": 8080},
            "worker": {"args": ["worker"], "env": {**kafka(context), "TOPICS": topics}},
        },
    }


def reconciliation(context):
    database = {"migrate": {"args": ["migrate", "up"]}}
    return {**API, "listen": "LISTEN", "dependsOn": ["ledger", "payments"], "database": database}


def auth(context):
    clients = [service.client for module in context.modules.values() for service in module.services if service.client]
    return {
        **API,
        "args": ["serve"],
        "listen": "LISTEN",
        "dependsOn": ["control", "orchestration", "wallets", "reconciliation"],
        "database": {},
        "provides": {"issuer": "/api/auth"},
        "configs": {"config": {"mount": True, "data": {"config.yaml": " ".join(sorted({c.id for c in clients}))}}},
        "secrets": {"secret": {"data": {"signingKey": {"generate": "rsa"}}}},
        "env": {
            "CONFIG": "/config/config/config.yaml",
            **{f"DELEGATED_{name}": "" for name in ("CLIENT_SECRET", "CLIENT_ID", "ISSUER")},
            "BASE_URL": "$(STACK_PUBLIC_URL)/api/auth",
            "SIGNING_KEY": {"secret": "auth-secret", "key": "signingKey"},
        },
    }


def search(context):
    stack = context.stack
    index = {
        "OPENSEARCH_URL": "http://elasticsearch:9200",
        "OPENSEARCH_BATCHING_COUNT": "0",
        "OPENSEARCH_BATCHING_PERIOD": "",
        "TOPIC_PREFIX": "$(STACK)-",
        "OPENSEARCH_INDEX": "stacks",
        "KAFKA_ADDRESS": stack.spec.broker.url.removeprefix("kafka://"),
        "BASIC_AUTH_ENABLED": "false",
        "BASIC_AUTH_USERNAME": "username",
        "BASIC_AUTH_PASSWORD": "password",
    }
    api = {"OPEN_SEARCH_SERVICE": "elasticsearch:9200", "OPEN_SEARCH_SCHEME": "http", "ES_INDICES": "stacks"}
    ledger = postgres.server_variables(stack.spec.postgres, f"{stack.name}-ledger")
    folders = {name: f"/config/{name}/*.yaml" for name in ("resources", "templates", "streams")}
    flags = ["-r", folders["resources"], "-t", folders["templates"], "-c", "/config/global/config.yaml"]
    return {
        "env": index,
        "services": {
            "search": {**API, "listen": "BIND", "env": {**api, "MAPPING_INIT_DISABLED": "true", **NO_AUTH}},
            "benthos": {
                "image": "public.ecr.aws/formance-internal/jeffail/benthos:v4.23.1-es",
                "command": ["/benthos", *flags, "--log.level", "trace", "streams", folders["streams"]],
                "http": {},
                "port": 4195,
                "readiness": "off",
                "strategy": "Recreate",
                "env": {**{f"LEDGER_{name}": value for name, value in ledger.items()}, "BROKER": "kafka"},
                "configs": {name: {"mount": True, "data": {"empty.yaml": "{}"}} for name in (*folders, "global")},
            },
        },
    }


def webhooks(context):
    env = {**kafka(context), **CONNECTION, **NO_AUTH}
    topics = " ".join(context.stack.broker.topic(name) for name in ("ledger", "payments"))
    return {
        "database": migration(["migrate"]),
        "services": {
            "webhooks": {**API, "listen": "LISTEN", "env": env},
            "worker": {"args": ["worker"], "env": {**env, "KAFKA_TOPICS": topics}},
        },
    }


def gateway(context):
    upstreams = [each.url for module in context.modules.values() for each in module.services if each.spec.http]
    behind = ["auth", "control", "ledger", "orchestration", "reconciliation", "payments", "search", "wallets"]
    return {
        "dependsOn": [*behind, "webhooks"],
        "command": ["/usr/bin/caddy"],
        "args": ["run", "--config", "/config/config/Caddyfile", "--adapter", "caddyfile"],
        "port": 8000,
        "readiness": "off",
        "http": {"path": "/"},
        "provides": {"stack": GATEWAY},
        "env": kafka(context),
        "configs": {"config": {"mount": True, "data": {"Caddyfile": "\n".join(upstreams)}}},
    }


def stargate(context):
    organization, stack_id = context.stack.name.split("-")
    unset = ("SERVER_URL", "AUTH_CLIENT_ID", "AUTH_CLIENT_SECRET", "AUTH_ISSUER_URL")
    env = {"ORGANIZATION_ID": organization, "STACK_ID": stack_id, "GATEWAY_URL": GATEWAY}
    service = {"listen": "BIND", "liveness": "default", "env": env | {f"STARGATE_{name}": "" for name in unset}}
    return {"dependsOn": ["gateway"], "services": {"stargate": service}}


DEFINITIONS = {
    **{f.__name__: f for f in (control, wallets, payments, orchestration, auth, search, webhooks, gateway, stargate)},
    "ledger": ModuleDefinition({ANY_VERSION: ledger_v1, "v2.0.0-alpha": ledger_v2}),
    "reconciliation": ModuleDefinition({ANY_VERSION: reconciliation}, opt_in=True),
}


def stack_config(stack, configuration, versions):
    """From the specs of the operator's three objects."""
    server, traces = configuration["services"]["ledger"]["postgres"], configuration["monitoring"]["traces"]["otlp"]
    return {
        "host": stack["host"],
        "scheme": stack["scheme"],
        "light": configuration.get("light", False),
        "postgres": {
            "url": f"postgresql://{server['username']}@{server['host']}:{server['port']}?sslmode=disable",
            "password": {"config": "postgres"},
            "image": "postgres:15-alpine",
        },
        "broker": {
            "url": "kafka://" + ",".join(configuration["broker"]["kafka"]["brokers"]),
            "mode": "OneStreamByService",
        },
        "telemetry": {
            "traces": {
                "url": f"{traces['mode']}://{traces['endpoint']}:{traces['port']}",
                "insecure": traces["insecure"],
            }
        },
        "workloads": {
            "resources": {"requests": {"cpu": "100m", "memory": "50Mi"}},
            "rollingUpdate": {"maxSurge": "25%", "maxUnavailable": "25%"},
            "drainSeconds": 0,
        },
        "modules": {
            name: {"definition": define, "image": f"ghcr.io/formancehq/{name}", "version": versions.get(name, "latest")}
            for name, define in DEFINITIONS.items()
        },
    }
