"""The stack-wide options, and those that several modules share."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from eventstack.model.problems import InvalidError
from eventstack.model.sensitive import Sensitive, Text, TextOrSensitive
from eventstack.model.spec import Count, Spec
from eventstack.model.units import go_duration
from eventstack.model.urls import refuse_secret
from eventstack.stack.definition import Stack

CATALOG_NAME = "formance"

GoDuration = Annotated[str, AfterValidator(go_duration)]


class ConnectionPool(Spec):
    max_open: Count | None = Field(default=None, description="The most connections of one pod.")
    max_idle: Count | None = Field(default=None, description="The most idle connections of one pod.")
    max_idle_time: GoDuration | None = Field(default=None, description="How long a connection may stay idle.")
    max_lifetime: GoDuration | None = Field(default=None, description="How long a connection is used.")


class ModuleOptions(Spec):
    grace_period: GoDuration | None = Field(default=None, description="How long it serves on after the signal to stop.")
    semconv_metrics_names: bool | None = Field(
        default=None, description="Names metrics by OpenTelemetry's conventions."
    )


class ProtectedOptions(ModuleOptions):
    check_scopes: bool | None = Field(default=None, description="With auth, a token also needs the scope of each call.")
    read_key_set_max_retries: Count | None = Field(
        default=None, description="Retries of the fetch of the issuer's keys."
    )


class DatabaseOptions(ModuleOptions):
    connection_pool: ConnectionPool | None = Field(default=None, description="Limits on its PostgreSQL connections.")


class ApiOptions(ProtectedOptions, DatabaseOptions):
    pass


class TemporalTls(Spec):
    cert: TextOrSensitive = Field(description="The client's certificate, as PEM.")
    key: Sensitive = Field(description="Its key, as PEM.")


class Temporal(Spec):
    address: Text = Field(description="The server, as `host:port`.")
    namespace: Text = Field(default="default", description="The Temporal namespace, which must exist.")
    tls: TemporalTls | None = Field(default=None, description="A client certificate for mutual TLS.")
    encryption_key: Sensitive | None = Field(default=None, description="Encrypts the payloads of payments' workflows.")
    init_search_attributes: bool = Field(default=False, description="Lets the modules create their search attributes.")

    @model_validator(mode="after")
    def _address_is_no_url(self) -> Self:
        if isinstance(self.address, str) and (not self.address or any(sign in self.address for sign in "/?@ ")):
            raise InvalidError("`address` is not a host and port", "Write it like `temporal.infra.svc:7233`.")
        return self


class Licence(Spec):
    token: Sensitive = Field(description="The licence token.")
    issuer: Annotated[TextOrSensitive, AfterValidator(refuse_secret)] = Field(description="The URL of its issuer.")


class StackOptions(ApiOptions):
    """`catalogs.formance`. The keys that modules have too are their defaults."""

    temporal: Temporal | None = Field(default=None, description="For orchestration, and for payments from v3.")
    licence: Licence | None = Field(default=None, description="For the enterprise modules.")
    issuers: tuple[Annotated[str, AfterValidator(refuse_secret)], ...] = Field(
        default=(), description="Further issuers whose tokens the modules accept."
    )
    json_logs: bool = Field(default=False, description="Logs as JSON.")


def stack_options(stack: Stack) -> StackOptions:
    options: StackOptions = stack.catalog_options.get(CATALOG_NAME) or StackOptions()
    return options
