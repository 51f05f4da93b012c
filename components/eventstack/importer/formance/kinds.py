"""The fields of the operator's kinds, as of its release v3.9.2. A field that is not here is reported, not dropped."""

from pydantic import ConfigDict, Field

from eventstack.model.spec import Spec

API_VERSION = "formance.com/v1beta1"


class Fields(Spec):
    model_config = ConfigDict(extra="allow")


class StackFields(Fields):
    stack: str = ""  # not the operator's, but its chart always writes it
    version: str = ""
    versions_from_file: str = ""
    debug: bool = False
    dev: bool = False
    disabled: bool = False
    enable_audit: bool = False


class SettingsFields(Fields):
    stacks: tuple[str, ...] = ()
    key: str
    value: str = ""


class Dependent(Fields):
    stack: str


class SecretKey(Fields):
    name: str
    key: str
    optional: bool = False


class Protection(Fields):
    check_scopes: bool = False
    read_key_set_max_retries: int = 0


class ModuleFields(Dependent):
    version: str = ""
    debug: bool = False
    dev: bool = False


class ProtectedFields(ModuleFields):
    auth: Protection | None = None


class PaymentsFields(ProtectedFields):
    encryption_key: str = ""


class OidcServer(Fields):
    issuer: str = ""
    client_id: str = Field(default="", alias="clientID")
    client_secret: str = ""
    client_secret_from_secret: SecretKey | None = None


class AuthFields(ModuleFields):
    delegated_oidc_server: OidcServer | None = Field(default=None, alias="delegatedOIDCServer")
    signing_key: str = ""
    signing_key_from_secret: SecretKey | None = None
    enable_scopes: bool = False


class IngressTls(Fields):
    secret_name: str = ""


class Ingress(Fields):
    host: str = ""
    hosts: tuple[str, ...] = ()
    scheme: str = ""
    ingress_class_name: str = ""
    annotations: dict[str, str] = Field(default={})
    tls: IngressTls | None = None


class GatewayFields(ModuleFields):
    ingress: Ingress | None = None


class StargateLogin(Fields):
    client_id: str = Field(alias="clientID")
    client_secret: str
    issuer: str


class StargateTls(Fields):
    disable: bool = False


class StargateFields(ModuleFields):
    server_url: str = Field(alias="serverURL")
    organization_id: str = Field(alias="organizationID")
    stack_id: str = Field(alias="stackID")
    auth: StargateLogin
    tls: StargateTls | None = None


class AuthClientFields(Dependent):
    id: str
    public: bool = False
    description: str = ""
    redirect_uris: tuple[str, ...] = ()
    post_logout_redirect_uris: tuple[str, ...] = ()
    scopes: tuple[str, ...] = ()
    secret: str = ""
    secret_from_secret: SecretKey | None = None


class HttpRule(Fields):
    path: str = ""
    methods: tuple[str, ...] = ()
    secured: bool = False


class HttpApiFields(Dependent):
    name: str
    rules: tuple[HttpRule, ...] = ()
    health_check_endpoint: str = ""


class ConsumerFields(Dependent):
    queried_by: str
    name: str = ""
    services: tuple[str, ...] = ()


class ForService(Dependent):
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
KINDS: dict[str, type[Fields]] = {
    **MODULE_KINDS,
    "Stack": StackFields,
    "Settings": SettingsFields,
    "AuthClient": AuthClientFields,
    "GatewayHTTPAPI": HttpApiFields,
    "BrokerConsumer": ConsumerFields,
    "Broker": Dependent,
    "BrokerTopic": ForService,
    "Database": ForService,
}
