"""The ConfigMaps and Secrets of a stack: declared, generated, copied and derived."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from eventstack.model.kubernetes.manifests import Manifest, annotation, non_empty
from eventstack.model.kubernetes.names import is_dns_subdomain
from eventstack.model.kubernetes.used_keys import to_base64
from eventstack.model.opaque import Given, Value, derive
from eventstack.model.problems import Findings
from eventstack.model.sensitive import FromSecret
from eventstack.stack.definition import Module, Stack
from eventstack.stack.kinds.generated.kind import GeneratedKey, encrypting_marks, generated_value
from eventstack.stack.lineage import title_of
from eventstack.stack.plan.config_files import config_content
from eventstack.stack.plan.database_roles import own_role
from eventstack.stack.plan.objects import stack_object
from eventstack.stack.spec.service import ConfigSpec, SecretSpec, ServiceSpec
from eventstack.stack.spec.values import Generate

SOURCE_LABEL = "stacks.formance.cloud/partof-configuration"
_RENAME = "stacks.formance.cloud/referenced-by-name"
_COPY_LABEL = "stack.formance.cloud/copied-secret"


def encoded(values: Mapping[str, Value]) -> dict[str, Value]:
    return {key: derive(to_base64, values[key]) for key in sorted(values)}


def declared_data(owner: str, spec: ServiceSpec) -> Iterator[tuple[str, str, ConfigSpec | SecretSpec]]:
    """The key, object name and spec of each config and secret of a module or a service."""
    for specs in (spec.configs, spec.secrets):
        for key in sorted(specs):
            yield key, specs[key].name or f"{owner}-{key}", specs[key]


def derived_name(module: str | None) -> str:
    return f"{module}-eventstack" if module else "eventstack"


@dataclass
class DataObjects:
    stack: Stack
    generated: dict[str, GeneratedKey] = field(default_factory=dict)
    _declared: list[Manifest] = field(default_factory=list)
    _derived: dict[tuple[str, str | None], dict[str, Value]] = field(default_factory=dict)
    _suffix: str = ""

    def for_administrator(self) -> "DataObjects":
        """The same, but what it keeps goes into a Secret that the module's own pods do not read."""
        return replace(self, _suffix="-admin")

    def add_module(self, module: Module) -> None:
        """A disabled module leaves no object, but its generated values are kept."""
        enabled = module.declared.enabled
        owners: list[tuple[str, ServiceSpec, Findings]] = [(module.name, module.spec, module.findings)]
        owners += ((each.name, each.spec, module.findings.at("services", each.key)) for each in module.services)
        entries = [
            (name, spec, place.at("configs", key))
            for owner, holder, place in owners
            for key, name, spec in declared_data(owner, holder)
        ]
        clients = {service.client.id: service.client for service in module.services if service.client}
        secrets: list[tuple[str, Mapping[str, Value | Generate]]] = [
            *((name, spec.data) for name, spec, _ in entries if isinstance(spec, SecretSpec)),
            *(
                (each.secret.secret, {"id": each.id, "secret": each.spec.secret or Generate(generate="uuid")})
                for each in clients.values()
            ),
        ]
        objects = [
            self._object("ConfigMap", name, module.name, **config_content(spec, place))
            for name, spec, place in entries
            if enabled and isinstance(spec, ConfigSpec)
        ]
        sources = tuple((home.namespace, title_of(home.names[-1])) for home in self.stack.lineage.homes(module.name))
        for name, data in secrets:
            values = {key: self._value(f"{name}/{key}", value, enabled, sources) for key, value in data.items()}
            objects.append(self._object("Secret", name, module.name, data=encoded(values)))
        if role := own_role(self.stack, module):
            self.generated[role.password_id] = GeneratedKey("password", in_use=enabled)
        if enabled:
            self._declared += objects

    def keep(self, module: str | None, key: str, value: Value) -> FromSecret:
        """Where pods find a value: in the user's own Secret if they can, or else in one that is derived."""
        if isinstance(value, FromSecret) and value.namespace in (None, self.stack.namespace):
            return value
        name = derived_name(module) + self._suffix
        self._derived.setdefault((name, module), {})[key] = value
        return FromSecret.model_construct(secret=name, key=key)

    def manifests(self) -> list[Manifest]:
        derived = [
            self._object("Secret", name, module, data=encoded(values))
            for (name, module), values in self._derived.items()
        ]
        return self._declared + derived

    def _value(self, id_: str, value: Value | Generate, in_use: bool, sources: tuple[tuple[str, str], ...]) -> Value:
        if not isinstance(value, Generate):
            return value
        self.generated[id_] = GeneratedKey(value.generate, value.encrypts, in_use, sources)
        return generated_value(id_, value.generate)

    def _object(self, kind: str, name: str, module: str | None, **content: Mapping[str, Value]) -> Manifest:
        marks = encrypting_marks(name, content.get("data", {}), self.generated) if kind == "Secret" else {}
        return stack_object(self.stack, "v1", kind, name, module, annotations=marks, **non_empty(**content))


def copy_secrets(stack: Stack, sources: Sequence[Manifest], findings: Findings) -> list[Manifest]:
    copies: dict[str, Manifest] = {}
    origins: dict[str, str] = {}
    for source in sorted(sources, key=lambda source: (source["metadata"]["namespace"], source["metadata"]["name"])):
        namespace, name = source["metadata"]["namespace"], source["metadata"]["name"]
        origin, target = f"{namespace}/{name}", annotation(source, _RENAME) or name
        if not is_dns_subdomain(target):
            findings.error(f"the Secret {origin} asks for the invalid name {target!r}", f"Correct its `{_RENAME}`.")
        elif origins.setdefault(target, origin) != origin:
            findings.error(
                f"the Secrets {origins[target]} and {origin} would both be copied as `{target}`",
                f"Remove the label from one, or rename it with the annotation `{_RENAME}`.",
            )
        elif (namespace, name) != (stack.namespace, target):
            data = {key: Given(value, True, f"secret {origin}") for key, value in (source.get("data") or {}).items()}
            copies[target] = stack_object(
                stack,
                "v1",
                "Secret",
                target,
                labels={_COPY_LABEL: "true"},
                annotations={
                    "stack.formance.cloud/original-secret-namespace": namespace,
                    "stack.formance.cloud/original-secret-name": name,
                },
                type=source.get("type", "Opaque"),
                **non_empty(data=data),
            )
    return list(copies.values())
