"""The base class of every config model, and the wording of its validation errors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Self, TypeVar, Union, get_args, get_origin

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from eventstack.model.opaque import Opaque, is_output, wrap_outputs
from eventstack.model.passwords import password_spans
from eventstack.model.problems import Findings, InvalidError, choose_from

Count = Annotated[int, Field(strict=True, ge=0)]
Port = Annotated[int, Field(strict=True, ge=1, le=65535)]
Shape = Annotated[dict[str, Any], AfterValidator(wrap_outputs)]
"""A piece of a Kubernetes object, in Kubernetes' own shape. The API server validates it."""


@dataclass(frozen=True)
class _UnknownKey:
    """Replaces the value of an unknown key, because Pydantic's error has the value but not the model."""

    model: type["Spec"]


class Spec(BaseModel):
    """A frozen model. A mapping gives its keys in camelCase, and Python gives keyword arguments in snake_case.

    A `null` counts as a key that is left out, except in `as_layer`.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=to_camel,
        hide_input_in_errors=True,
        use_attribute_docstrings=False,  # Reading the source would slow every start, so use Field(description=).
        defer_build=True,
    )

    keeps_nulls: ClassVar[frozenset[str]] = frozenset()
    """These keys hold mappings in which `null` has a meaning of its own."""
    exclusive_fields: ClassVar[tuple[str, ...]] = ()
    """These two fields exclude each other, so a layer that sets one removes the other from the layers below."""

    def __init__(self, /, **keywords: Any) -> None:
        keys = keys_by_name(type(self))
        super().__init__(**{keys.get(name, name): value for name, value in keywords.items()})

    # Without this mark Pydantic would pass every mapping that it validates through `__init__` too.
    vars(__init__)["__pydantic_base_init__"] = True

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls_and_mark_unknown_keys(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        fields = fields_by_key(cls)
        cleaned: dict[Any, Any] = {}
        for key, value in data.items():
            if key not in fields:
                cleaned[key] = _UnknownKey(cls)
            elif isinstance(value, Mapping) and key not in cls.keeps_nulls:
                nested = fields_by_key(type_at(cls, key))  # A nested spec handles its own nulls.
                cleaned[key] = {name: entry for name, entry in value.items() if entry is not None or name in nested}
            elif value is not None:
                cleaned[key] = value
        return cleaned

    @model_validator(mode="wrap")
    @classmethod
    def _check_exclusive_and_keep_input(cls, data: Any, validate: Callable[[Any], Self]) -> Self:
        spec = validate(data)
        if cls.exclusive_fields and all(getattr(spec, name) is not None for name in cls.exclusive_fields):
            raise InvalidError("both `{}` and `{}` are set".format(*map(to_camel, cls.exclusive_fields)), "Keep one.")
        if isinstance(data, Mapping):
            vars(spec)["_written"] = data  # A private attribute would count in comparisons.
        return spec

    def as_layer(self, only: set[str] | None = None) -> dict[str, Any]:
        """Returns the config, with the `null`s that remove something from the layers below. `only` names fields."""
        written, given = vars(self).get("_written", {}), self.model_fields_set
        layer: dict[str, Any] = {}
        for name, key in keys_by_name(type(self)).items():
            if only is not None and name not in only:
                continue
            if name in given:
                layer[key] = to_data(getattr(self, name), Spec.as_layer)
            elif key in written and written[key] is None:
                layer[key] = None
            if isinstance(written.get(key), dict) and isinstance(layer.get(key), dict):
                for removed in (each for each, value in written[key].items() if value is None):
                    layer[key].setdefault(removed, None)
        return layer


@cache
def keys_by_name(model: type[Spec]) -> dict[str, str]:
    return {name: field.alias or to_camel(name) for name, field in model.model_fields.items()}


@cache
def fields_by_key(kind: Any) -> dict[str, FieldInfo]:
    """Returns a spec's fields by their config keys. Any other type has none."""
    if not (isinstance(kind, type) and issubclass(kind, Spec)):
        return {}
    return {key: kind.model_fields[name] for name, key in keys_by_name(kind).items()}


@lru_cache(4096)
def type_at(kind: Any, key: str) -> Any:
    """Returns the spec or `dict[…]` type under a key. It is `Any` where the key may hold a value or its source."""
    if fields := fields_by_key(kind):
        return _mapping_type(fields[key].annotation) if key in fields else Any
    return _mapping_type(get_args(kind)[1]) if get_origin(kind) in (dict, Mapping) else Any


def _mapping_type(kind: Any) -> Any:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return kind if parts[0] is Any and isinstance(parts[1], str) else _mapping_type(parts[0])
    if origin in (Union, UnionType):
        first, *others = (part for part in parts if part is not NoneType)
        return Any if others else _mapping_type(first)
    return kind if origin in (dict, Mapping) or (fields_by_key(kind) and not issubclass(kind, Opaque)) else Any


SpecT = TypeVar("SpecT", bound=Spec)
_ModelT = TypeVar("_ModelT", bound=BaseModel)


def parse(model: type[_ModelT], data: object, findings: Findings) -> _ModelT | None:
    """Validates `data`, or records every mistake in it and returns None."""
    try:
        return model.model_validate(data)
    except ValidationError as invalid:
        for error in invalid.errors(include_url=False):
            findings.at(*(part for part in error["loc"] if part != "[key]")).error(*_explain(error))
        return None


def require(model: type[SpecT], data: object, findings: Findings) -> SpecT:
    spec = parse(model, data, findings)
    findings.raise_errors()
    assert spec is not None
    return spec


def to_data(value: Any, of_spec: Callable[[Spec], Any] | None = None) -> Any:
    """Returns the keys that were set, as config would give them. Opaque values stay as they are."""
    if isinstance(value, str | int | Opaque):
        return value
    if isinstance(value, list | tuple):
        return [to_data(item, of_spec) for item in value]
    if isinstance(value, Mapping):
        return {key: to_data(item, of_spec) for key, item in value.items()}
    if not isinstance(value, Spec):
        return value
    if of_spec:
        return of_spec(value)
    keys = keys_by_name(type(value))
    return {keys[name]: to_data(item) for name, item in value if name in value.model_fields_set}


_EXPECTED = {
    "bool": ("true or false", "Write `true` or `false`."),
    "dict": ("a mapping", "Write `key: value` lines under it."),
    "model": ("a mapping", "Write `key: value` lines under it, or `{}` for the defaults."),
    "int": ("a whole number", "Write it without quotes or a unit."),
    "list": ("a list", "Write it as `[a, b]`."),
    "tuple": ("a list", "Write it as `[a, b]`."),
    "string": ("text", "Write a single value."),
}


def wrong_type(value: object, expected: str, fix: str) -> InvalidError:
    """The error never repeats text, which may be a secret in the wrong place."""
    if is_output(value) or isinstance(value, Opaque):
        return InvalidError(
            "this must be a plain value, because the preview has to know it",
            "Pass a literal instead of an Output or a reference.",
        )
    if isinstance(value, Mapping) and "secure" in value:
        return InvalidError(
            "an encrypted value cannot stand here", "Move it to `eventstack:secrets` and write `{config: NAME}` here."
        )
    if expected == "text" and isinstance(value, bool | int | float):
        found = str(value).lower() if isinstance(value, bool) else f"the number {value}"
        return InvalidError(
            f"expected text, but YAML read {found}",
            'Put it in quotes and check its digits: without them, "1.10" arrives as 1.1.',
        )
    kinds = {str: "text", dict: "a mapping", list: "a list", type(None): "nothing", bool: "true or false"}
    found = kinds.get(type(value), "a number" if isinstance(value, int | float) else f"a {type(value).__name__}")
    return InvalidError(f"expected {expected}, found {found}", fix)


def satisfying(is_valid: Callable[[str], object], what: str, fix: str) -> AfterValidator:
    """Checks text. The error repeats it, unless it holds a password. An opaque value passes."""

    def check(value: Any) -> Any:
        if isinstance(value, str) and not is_valid(value):
            raise InvalidError(f"{'this' if password_spans(value) else repr(value)} is not {what}", fix)
        return value

    return AfterValidator(check)


def _explain(error: ErrorDetails) -> tuple[str, str]:
    kind, value, context = error["type"], error["input"], error.get("ctx", {})
    family = kind.split("_")[0]
    if isinstance(value, _UnknownKey):
        return "unknown key", _suggest_key(str(error["loc"][-1]), value.model)
    if kind == "missing":
        return "this key is required", "Add it."
    if isinstance(invalid := context.get("error"), InvalidError):
        return invalid.cause, invalid.fix
    if kind == "literal_error" and not is_output(value):
        choices = [choice.strip("'") for choice in context["expected"].replace(" or ", ", ").split(", ")]
        return "not a known choice", choose_from(str(value), choices)
    if is_output(value) or (family in _EXPECTED and kind.endswith(("_type", "_parsing", "_from_float"))):
        invalid = wrong_type(value, *_EXPECTED.get(family, _EXPECTED["string"]))
        return invalid.cause, invalid.fix
    message = error["msg"].removeprefix("Value error, ").replace("Input should", "this must")
    return message[0].lower() + message[1:], "Change the value."


def _suggest_key(wrong: str, model: type[Spec]) -> str:
    if key := keys_by_name(model).get(wrong):
        return f"Write it as `{key}`. Only Python's keyword argument is called `{wrong}`."
    known = fields_by_key(model)
    for ours, theirs in _FOREIGN_KEYS.items():
        if wrong in theirs and ours.partition(":")[0] in known:
            return f"Here that is `{ours}`."
    return choose_from(wrong, known)


# Our key for each key of Kubernetes, Helm charts and Compose. It is suggested only by a spec that has it.
_FOREIGN_KEYS = {
    "env: {NAME: value}": ("environment",),
    "envFrom: [{secret: NAME}]": ("env_file", "envFile"),
    "secret: NAME": ("secretRef",),
    "configMap: NAME": ("configMapRef",),
    "command": ("entrypoint",),
    "args": ("cmd",),
    "sidecars: {NAME: {image: …}}": ("containers", "extraContainers", "sidecarContainers"),
    "liveness": ("livenessProbe", "healthcheck"),
    "readiness": ("readinessProbe",),
    "startup": ("startupProbe",),
    "port": ("containerPort", "targetPort", "expose"),
    "servicePort": ("published",),
    "serviceType": ("service", "type"),
    "http: {path: /…}": ("ingress", "path", "paths"),
    "paths": ("rules", "hosts", "pathType"),
    "className": ("ingressClassName", "class"),
    "configs": ("configMap", "configMaps", "configmap"),
    "storage: {NAME: {mountPath: /data, size: 10Gi}}": ("volumeClaimTemplates", "persistence", "pvc", "statefulSet"),
    "storageClassName": ("storageClass",),
    "size": ("resources", "capacity", "storage"),
    "replicas": ("replicaCount", "scale", "deploy"),
    "autoscaler": ("autoscaling", "hpa", "horizontalPodAutoscaler"),
    "cpu": ("targetCPUUtilizationPercentage",),
    "disruptionBudget": ("pdb", "podDisruptionBudget"),
    "resources: {limits: …}": ("limits", "requests", "mem_limit", "cpus", "memory", "cpu"),
    "securityContext": ("user", "runAsUser", "read_only", "privileged", "cap_add", "cap_drop", "capabilities"),
    "podSecurityContext": ("fsGroup", "sysctls"),
    "terminationGracePeriodSeconds": ("stop_grace_period",),
    "imagePullPolicy": ("pull_policy", "pullPolicy"),
    "version": ("tag", "imageTag"),
    "labels": ("podLabels",),
    "serviceAccountName": ("serviceAccount",),
    "serviceAccounts: {NAME: {rules: …}}": ("rbac", "roles", "roleBindings"),
    "images: {pullSecrets: [NAME]}": ("imagePullSecrets",),
    "cronJobs: {NAME: {schedule: …}}": ("schedule", "cron"),
    "dependsOn": ("links", "needs"),
    "after": ("dependsOn", "depends_on"),
    "pubsub": ("pubsubname", "pubsubName"),
    "route": ("routes",),
    "modules": ("services",),
    "networkPolicies: true": ("networks", "networkPolicy"),
}
