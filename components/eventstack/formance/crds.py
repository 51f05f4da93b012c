"""The API group and the kinds of Formance's operator, with their fields as of its release v3.9.2."""

from pydantic import ConfigDict, Field

from eventstack.model.spec import Spec

API_GROUP = "formance.com"
API_VERSION = f"{API_GROUP}/v1beta1"


class CrdFields(Spec):
    """Keeps unknown fields, so that the importer can report them."""

    model_config = ConfigDict(extra="allow")


class StackFields(CrdFields):
    stack: str = ""  # The operator ignores this field, but its chart always writes it.
    version: str = ""
    versions_from_file: str = ""
    debug: bool = False
    dev: bool = False
    disabled: bool = False
    enable_audit: bool = False


class SettingsFields(CrdFields):
    stacks: tuple[str, ...] = ()
    key: str
    value: str = ""


class StackMemberFields(CrdFields):
    stack: str


class SecretKeyFields(CrdFields):
    name: str
    key: str
    optional: bool = False


class TokenCheckFields(CrdFields):
    check_scopes: bool = False
    read_key_set_max_retries: int = 0


class ModuleFields(StackMemberFields):
    version: str = ""
    debug: bool = False
    dev: bool = False


class ProtectedFields(ModuleFields):
    auth: TokenCheckFields | None = None


class PaymentsFields(ProtectedFields):
    encryption_key: str = ""


class OidcServerFields(CrdFields):
    issuer: str = ""
    client_id: str = Field(default="", alias="clientID")
    client_secret: str = ""
    client_secret_from_secret: SecretKeyFields | None = None


class AuthFields(ModuleFields):
    delegated_oidc_server: OidcServerFields | None = Field(default=None, alias="delegatedOIDCServer")
    signing_key: str = ""
    signing_key_from_secret: SecretKeyFields | None = None
    enable_scopes: bool = False


class IngressTlsFields(CrdFields):
    secret_name: str = ""


class IngressFields(CrdFields):
    host: str = ""
    hosts: tuple[str, ...] = ()
    scheme: str = ""
    ingress_class_name: str = ""
    annotations: dict[str, str] = Field(default={})
    tls: IngressTlsFields | None = None


class GatewayFields(ModuleFields):
    ingress: IngressFields | None = None


class StargateLoginFields(CrdFields):
    client_id: str = Field(alias="clientID")
    client_secret: str
    issuer: str


class StargateTlsFields(CrdFields):
    disable: bool = False


class StargateFields(ModuleFields):
    server_url: str = Field(alias="serverURL")
    organization_id: str = Field(alias="organizationID")
    stack_id: str = Field(alias="stackID")
    auth: StargateLoginFields
    tls: StargateTlsFields | None = None


class AuthClientFields(StackMemberFields):
    id: str
    public: bool = False
    description: str = ""
    redirect_uris: tuple[str, ...] = ()
    post_logout_redirect_uris: tuple[str, ...] = ()
    scopes: tuple[str, ...] = ()
    secret: str = ""
    secret_from_secret: SecretKeyFields | None = None


class HttpRuleFields(CrdFields):
    path: str = ""
    methods: tuple[str, ...] = ()
    secured: bool = False


class HttpApiFields(StackMemberFields):
    name: str
    rules: tuple[HttpRuleFields, ...] = ()
    health_check_endpoint: str = ""


class ConsumerFields(StackMemberFields):
    queried_by: str
    name: str = ""
    services: tuple[str, ...] = ()


class ServiceResourceFields(StackMemberFields):
    service: str
    debug: bool = False


MODULE_KINDS: dict[str, type[ModuleFields]] = {
    "Gateway": GatewayFields,
    "Auth": AuthFields,
    "Ledger": ProtectedFields,
    "Payments": PaymentsFields,
    "Wallets": ProtectedFields,
    "Webhooks": ProtectedFields,
    "Orchestration": ProtectedFields,
    "Reconciliation": ProtectedFields,
    "TransactionPlane": ProtectedFields,
    "Stargate": StargateFields,
}
KINDS: dict[str, type[CrdFields]] = {
    **MODULE_KINDS,
    "Stack": StackFields,
    "Settings": SettingsFields,
    "AuthClient": AuthClientFields,
    "GatewayHTTPAPI": HttpApiFields,
    "BrokerConsumer": ConsumerFields,
    "Broker": StackMemberFields,
    "BrokerTopic": ServiceResourceFields,
    "Database": ServiceResourceFields,
}
