"""Defines a module: services that share a version, a database and a place in the order."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from pydantic.alias_generators import to_camel
from pydantic.json_schema import SkipJsonSchema

from eventstack.broker.spec import ConsumerName, ConsumerSettings, MessagingSettings, list_as_sources
from eventstack.model.kubernetes.names import DnsLabel, Labels
from eventstack.model.merge import Options, merge
from eventstack.model.opaque import Opaque
from eventstack.model.owner import one_or_more
from eventstack.model.problems import InvalidError
from eventstack.model.sensitive import REFERENCES, FromEnv, Text
from eventstack.model.spec import Count, Spec
from eventstack.model.urls import PublicUrl
from eventstack.stack.spec.pods import SCALING_KEYS, PodSettings, Program, WorkloadSettings
from eventstack.stack.spec.postgres import PostgresSpec
from eventstack.stack.spec.service import ServiceSpec
from eventstack.stack.spec.values import ExtraObject, Tag, Threshold, matching

CRON_JOB_NAME_LIMIT = 52  # Kubernetes adds eleven characters to name each of its Jobs

_DatabaseName = Annotated[
    str, matching(r"[a-zA-Z0-9_][-a-zA-Z0-9_]{0,62}", "a database name", "Use up to 63 letters, digits, `_` and `-`.")
]
_ExtensionName = Annotated[
    str, matching(r"[a-zA-Z0-9_][-a-zA-Z0-9_]{0,62}", "an extension's name", "Write it like `pg_trgm` or `uuid-ossp`.")
]
_FormerName = Annotated[
    str,
    matching(
        r"([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?/)?[a-z]([-a-z0-9]{0,61}[a-z0-9])?",
        "a module's name",
        "Write it like `orders`, or `shop/orders` for one of another stack.",
    ),
]
_Schedule = Annotated[
    str, matching(r"@\w+( \w+)?|(\S+ +){4}\S+", "a cron schedule", "Write five fields, like `0 3 * * *`, or `@daily`.")
]


class JobSpec(PodSettings, Program):
    backoff_limit: Count = Field(default=0, description="Retries within one `up`.")


class Migration(JobSpec):
    shutdown: bool = Field(default=False, description="Stops the module's pods first, and brings them back afterwards.")
    concurrent: bool = Field(default=False, description="Rolls the pods out while it runs, not after it.")
    allow_downgrade: bool = Field(
        default=True,
        description="If false, a version below the last migrated one is refused. Only if it is set to true does "
        "`eventstack deploy` go back past a migration by itself.",
    )

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.shutdown and self.concurrent:
            raise InvalidError("a migration cannot both stop the pods and run beside them", "Set `concurrent: false`.")
        return self


class Database(Spec):
    name: _DatabaseName | None = Field(default=None, description="By default `<stack>-<module>`.")
    shared: bool = Field(
        default=False, description="Uses it whoever made it, also in an ephemeral stack. It is never dropped."
    )
    template: _DatabaseName | None = Field(
        default=None, description="A database to copy when this one is created. It has no effect afterwards."
    )
    extensions: tuple[_ExtensionName, ...] = Field(
        default=(), description="PostgreSQL extensions to create before the migration. None is ever dropped."
    )
    migrate: Migration | None = Field(
        default=None, description="Runs once for each version. `args` default to `[migrate]`."
    )
    role: Literal["administrator", "own"] = Field(
        default="administrator", description="With `own`, the module gets a login that owns this database and no other."
    )
    rotation: Count = Field(default=0, description="Change it to give `role: own` a new password.")

    @model_validator(mode="after")
    def _check_role(self) -> Self:
        if self.shared and self.role == "own":
            raise InvalidError("a shared database cannot be handed to one module's role", "Remove `shared` or `role`.")
        if self.rotation and self.role != "own":
            raise InvalidError("only a module's own login is rotated", "Add `role: own`, or remove `rotation`.")
        return self


class Hook(JobSpec):
    name: DnsLabel = Field(description="Unique among the hooks of its phase and threshold.")
    since: Threshold | None = Field(
        default=None, description="Runs once, when the module reaches this version. Without it, once for each version."
    )


class CronJobSpec(JobSpec):
    schedule: _Schedule = Field(description="As in a CronJob.")
    name: DnsLabel | None = Field(
        default=None, max_length=CRON_JOB_NAME_LIMIT, description="By default `<module>-<key>`."
    )
    suspend: bool = Field(default=False, description="As in a CronJob.")
    time_zone: str | None = Field(default=None, description="As in a CronJob.")
    concurrency_policy: Literal["Allow", "Forbid", "Replace"] = Field(default="Forbid", description="As in a CronJob.")


class Consumption(ConsumerSettings):
    sources: tuple[str, ...] = Field(default=(), alias="from", description="The modules whose events it reads.")


class OutsideConsumption(Consumption):
    group: ConsumerName | None = Field(default=None, description="The queue group. By default the consumer's name.")


Consumes = Annotated[Consumption, list_as_sources(Consumption)]
OutsideConsumes = Annotated[OutsideConsumption, list_as_sources(OutsideConsumption)]


class Urls(Spec):
    stack: PublicUrl | None = Field(default=None, description="`STACK_URL`: where services reach the stack's API.")
    issuer: PublicUrl | None = Field(default=None, description="`AUTH_ISSUER`. A path is taken from `STACK_URL`.")


def _digest(digest: str | Opaque) -> str | Opaque:
    if isinstance(digest, str) and (len(digest) != len("sha256:") + 64 or not digest.startswith("sha256:")):
        raise InvalidError("this is not a digest", "Write `sha256:` and 64 hexadecimal digits.")
    return digest


def _refuse_reference(value: Any) -> Any:
    if isinstance(value, Mapping) and value.keys() & REFERENCES:
        raise InvalidError(
            "this cannot be read from there",
            "Write it out, or as `{env: NAME}` on the module or the stack in the config. In Python, read `os.environ`.",
        )
    return value


_READ_BEFORE_VALIDATION = BeforeValidator(_refuse_reference, json_schema_input_type=str | FromEnv)


def _without_digest(version: str) -> str:
    if "@" in version:
        raise InvalidError("a digest fits only one image", "Move it to that module's `digest`.")
    return version


SharedVersion = Annotated[Tag, AfterValidator(_without_digest), _READ_BEFORE_VALIDATION]


class ModuleSpec(ServiceSpec, MessagingSettings):
    """Without `services` it is itself one HTTP service. With them, its settings are their defaults."""

    origin: str | None = Field(default=None, alias="from", description="`<catalog>`, or `<catalog>/<module>`.")
    definition: SkipJsonSchema[Any] = Field(default=None, description="In Python: a ModuleDefinition, or one function.")
    options: Options = Field(default={}, description="The definition's own options.")
    version: Annotated[Tag, _READ_BEFORE_VALIDATION] | None = Field(
        default=None,
        description="The image's tag, or `{env: NAME}`. By default from `image`, `versionSet` or the stack.",
    )
    digest: Annotated[Text, AfterValidator(_digest), _READ_BEFORE_VALIDATION] | None = Field(
        default=None, description="Pins the module's image. It may be `{env: NAME}` too."
    )
    versions: "dict[Threshold, ModuleSpec]" = Field(
        default={},
        description="Further settings by version. Only the highest threshold that `version` reaches applies.",
    )
    renamed_from: Annotated[tuple[_FormerName, ...], one_or_more(_FormerName)] = Field(
        default=(), description="Its former name or `stack/name`, which its data keeps. Several go from the first on."
    )
    disabled: bool | None = Field(default=None, description="Removes its objects. Its database and keys are kept.")
    adopt: bool | None = Field(default=None, description="Like the stack's, for what this module has and uses.")
    opt_in: bool = Field(default=False, description="It runs only where `disabled: false` is set.")
    depends_on: tuple[str, ...] = Field(default=(), description="Modules and charts that are ready before it starts.")
    object_labels: Labels = Field(default={}, description="For all of the module's objects, and not for its pods.")
    services: dict[DnsLabel, ServiceSpec] = Field(
        default={}, description="Named `<module>-<key>`, or `<module>` where the key is the module's name."
    )
    database: Database | None = Field(default=None, description="Gives it a database and the `postgres` variables.")
    postgres: PostgresSpec | None = Field(default=None, description="Merged over the stack's.")
    consumes: Consumes | None = Field(
        default=None, description="Modules to read, or `from` with the consumer's settings."
    )
    pre_upgrade: tuple[Hook, ...] = Field(default=(), description="Jobs that run before the migration.")
    post_upgrade: tuple[Hook, ...] = Field(default=(), description="Jobs that run once all the stack's pods are ready.")
    cron_jobs: dict[DnsLabel, CronJobSpec] = Field(default={}, description="CronJobs.")
    stop_removed_services: bool = Field(
        default=False, description="Stops services that are no longer declared before the new ones start, not after."
    )
    provides: Urls | None = Field(default=None, description="URLs that this module gives the whole stack.")
    objects: tuple[ExtraObject, ...] = Field(default=(), description="Like the stack's, while the module is enabled.")


_INHERITED_KEYS = frozenset(map(to_camel, WorkloadSettings.model_fields))


def merge_over_definition(definition: Mapping[str, Any], config: Mapping[str, Any]) -> Any:
    """Merges a module's config over what its definition returned.

    Module-wide settings are merged into the definition's services and migration too. Those would otherwise win over
    the config, because they are nearer.
    """
    shared = config.keys() & _INHERITED_KEYS

    def overridden(part: Any) -> Any:
        if not isinstance(part, Mapping):
            return part
        keys = set(part) | (SCALING_KEYS if part.keys() & SCALING_KEYS else set())
        if part.get("single"):
            keys -= {*SCALING_KEYS, "strategy"}
        return merge(part, {key: config[key] for key in keys & shared}, WorkloadSettings)

    base = dict(definition)
    if shared and base.get("services"):
        base["services"] = {key: overridden(service) for key, service in base["services"].items()}
    if shared and (base.get("database") or {}).get("migrate"):
        base["database"] = {**base["database"], "migrate": overridden(base["database"]["migrate"])}
    return merge(base, config, ModuleSpec)
