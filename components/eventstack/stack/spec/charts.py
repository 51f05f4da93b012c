"""Defines a Helm chart of a stack, and the references to sensitive values that may stand among its values."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, PlainValidator, RootModel, model_validator

from eventstack.model.kubernetes.names import DnsLabel
from eventstack.model.opaque import wrap_outputs
from eventstack.model.problems import InvalidError
from eventstack.model.sensitive import Sensitive
from eventstack.model.spec import Spec
from eventstack.stack.spec.values import Duration, matching, parse_composable

OCI = "oci://"
EXACT_VERSION = r"v?\d+\.\d+\.\d+([-+][-+.0-9A-Za-z]+)?"

_LITERAL = "literal"
_REFERENCE_SHAPES = ({"config"}, {"env"}, {"file"}, {"secret", "key"}, {"secret", "key", "namespace"})


def _is_reference(value: Mapping[str, Any]) -> bool:
    """A chart has keys named `config` and `env` too, so only the exact shape of a reference counts."""
    if value.keys() == {"concat"}:
        return isinstance(value["concat"], list | tuple)
    are_names = all(isinstance(each, str) and each.split() == [each] for each in value.values())
    is_setting = are_names and value.get("env", "").islower()  # Many charts take `{env: production}`.
    return are_names and not is_setting and set(value) in _REFERENCE_SHAPES


def _is_escaped(value: Mapping[str, Any]) -> bool:
    return value.keys() == {_LITERAL} and isinstance(value[_LITERAL], Mapping)


def _parse_value(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return _List.model_validate(value).root
    if not isinstance(value, Mapping):
        return wrap_outputs(value)
    if _is_reference(value):
        return parse_composable(value)
    return ValuesFile.model_validate(value[_LITERAL] if _is_escaped(value) else value).root


_Value = Annotated[Any, PlainValidator(_parse_value, json_schema_input_type=Any)]


class _List(RootModel[list[_Value]]):
    """Going through a model gives each error its path."""


class ValuesFile(RootModel[dict[Any, _Value]]):
    pass


def escape_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Turns a Helm release's values into config that means the same."""

    def escape(value: Any) -> Any:
        if not isinstance(value, Mapping):
            return list(map(escape, value)) if isinstance(value, list) else value
        return {_LITERAL: escape_values(value)} if _is_reference(value) or _is_escaped(value) else escape_values(value)

    return {key: escape(value) for key, value in values.items()}


def _check_release_name(name: str) -> str:
    if len(name) > 53:
        raise InvalidError("Helm takes no release name of more than 53 characters", "Shorten it.")
    return name


ReleaseName = Annotated[DnsLabel, AfterValidator(_check_release_name)]
_RepositoryUrl = Annotated[
    str,
    matching(
        r"(https?|oci)://[^\s@?#]+",
        "a repository's URL",
        "Write it like `https://charts.example.com` or `oci://registry.example.com/charts`, and a login as `username`.",
    ),
]
_ExactVersion = Annotated[str, matching(EXACT_VERSION, "one exact version", "Write it like `20.1.0`, with no range.")]
_ChartName = Annotated[
    str,
    matching(
        r"oci://[^\s@?#]+(@sha256:[0-9a-f]{64})?|(?!-|\w+://).+",
        "a chart",
        "Write its name and give the URL as `repo`, or write the path of its folder.",
    ),
]


class ChartSpec(Spec):
    keeps_nulls = frozenset({"values"})

    chart: _ChartName = Field(description="Its name in `repo`, an `oci://` URL, or a folder or archive of the project.")
    repo: _RepositoryUrl | None = Field(default=None, description="A chart repository, or an `oci://` registry.")
    version: _ExactVersion | None = Field(default=None, description="The exact version. A folder has its own.")
    username: str | None = Field(default=None, description="For a private repository. By default Helm's logins count.")
    password: Sensitive | None = Field(default=None, description="With `username`.")
    plain_http: bool = Field(default=False, description="Reaches an `oci://` registry without TLS.")
    values: dict[str, _Value] = Field(default={}, description="Helm's values. Any of them may be a sensitive value.")
    values_files: tuple[str, ...] = Field(default=(), description="Files of values, in order. `values` wins over them.")
    depends_on: tuple[str, ...] = Field(default=(), description="Charts that are ready before this one is applied.")
    timeout: Duration = Field(default="10m", description="How long `up` waits for each of its workloads and hooks.")

    @property
    def is_remote(self) -> bool:
        return self.repo is not None or self.chart.startswith(OCI)

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.repo and self.chart.startswith(OCI):
            raise InvalidError("both `chart` and `repo` are URLs", "Remove `repo`.")
        if self.is_remote and not self.version:
            raise InvalidError("a chart from a repository needs a `version`", "Add one, such as `version: 20.1.0`.")
        if not self.is_remote and (self.version or self.username):
            raise InvalidError(
                f"without `repo`, `chart` is a path, which takes no `{'version' if self.version else 'username'}`",
                "Add `repo`, or remove that.",
            )
        if (self.username is None) != (self.password is None):
            raise InvalidError("a login needs both `username` and `password`", "Add the other.")
        return self
