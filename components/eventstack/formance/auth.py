"""Auth: the stack's OpenID provider, with a client for each module that asks for one."""

import json
import re
from typing import Annotated, Any

from pydantic import Field

from eventstack.formance.groups import variables
from eventstack.formance.module_parts import OLDEST_VERSION, Config, api, database, enabled_module, module, url_of
from eventstack.formance.options import DatabaseOptions, stack_options
from eventstack.model.kubernetes.manifests import non_empty
from eventstack.model.kubernetes.names import ObjectName, fit_name
from eventstack.model.opaque import Given, Value, concat, derive, holds_secret
from eventstack.model.sensitive import FromSecret, Sensitive, Text
from eventstack.model.spec import Spec
from eventstack.model.urls import PublicUrl
from eventstack.stack.definition import Client, ModuleContext, ModuleDefinition
from eventstack.stack.spec.service import ClientSettings

_SECRETS_BY_VARIABLE = "v2.1.0"


class AuthClient(ClientSettings):
    public: bool = Field(default=False, description="It cannot keep a secret, as in a browser, and gets none.")
    description: str | None = Field(default=None, description="For people.")
    trusted: bool = Field(default=False, description="Marks it as trusted, for the auth server.")
    secret_name: ObjectName | None = Field(
        default=None, description="The Secret with its `id` and `secret`. By default `auth-client-<stack>-<id>`."
    )


class IdentityProvider(Spec):
    issuer: PublicUrl = Field(description="Its URL.")
    client_id: Text = Field(description="The stack's client there, with the callback `<auth URL>/authorize/callback`.")
    client_secret: Sensitive = Field(description="That client's secret.")


class AuthOptions(DatabaseOptions):
    signing_key: Sensitive | None = Field(default=None, description="An RSA key as PKCS#1 PEM. By default generated.")
    published_signing_key: bool = Field(
        default=False,
        description="Signs with the key in auth's source, as under an operator that was given none. Unsafe.",
    )
    identity_provider: IdentityProvider | None = Field(
        default=None, description="The OpenID provider where people log in."
    )
    clients: dict[Annotated[str, Field(min_length=1)], AuthClient] = Field(
        default={}, description="By id, for programs outside the stack."
    )


def client_secret_name(stack: str, id_: str) -> str:
    return f"auth-client-{stack}-{fit_name(id_)}"


def _auth(context: ModuleContext) -> Config:
    options: AuthOptions = context.options
    secrets, key_variable = _signing_key(context)
    clients = _module_clients(context)
    for id_, spec in sorted(options.clients.items()):
        if id_ in clients:
            context.findings.at("options", "clients", id_).error("a module's own client has this id", "Rename it.")
        name = spec.secret_name or client_secret_name(context.stack.name, id_)
        secret = spec.secret or (None if spec.public else {"generate": "uuid"})
        data = non_empty(id=Given(id_, source=f"id {id_}"), secret=secret)
        secrets[fit_name("client", id_)] = {"name": name, "data": data}
        clients[id_] = Client(id_, FromSecret(secret=name, key="secret"), spec)
    file, secret_variables = _client_file(context, [clients[id_] for id_ in sorted(clients)])
    env = {
        "CONFIG": "/config/config.yaml",
        "BASE_URL": "$(AUTH_ISSUER)",
        **key_variable,
        **secret_variables,
        **_settings(context),
    }
    mounted = {"configuration": {"mountPath": "/config", "data": {"config.yaml": file}}}
    server = api("licence", args=["serve"], env=env, **{"secrets" if holds_secret(file) else "configs": mounted})
    return module(context, {context.name: server}, database=database(), secrets=secrets, provides=_provides(context))


def _signing_key(context: ModuleContext) -> tuple[Config, Config]:
    """Returns the key's Secret, and the variable that reads it."""
    options: AuthOptions = context.options
    findings = context.findings.at("options", "publishedSigningKey")
    if options.published_signing_key and options.signing_key:
        findings.error("`signingKey` is set too", "Remove one.")
    elif options.published_signing_key:
        findings.warn(
            "anyone can forge a token, because this key is published in auth's source",
            "Remove this option at a time when all clients can fetch new tokens.",
        )
        return {}, {}
    secret = {"data": {"signing-key": options.signing_key or {"generate": "rsa"}}}
    return {"keys": secret}, {"SIGNING_KEY": {"secret": f"{context.first_name}-keys", "key": "signing-key"}}


def _module_clients(context: ModuleContext) -> dict[str, Client]:
    clients: dict[str, Client] = {}
    for module_ in context.modules.values():
        for client in filter(None, (service.client for service in module_.services)):
            if clients.setdefault(client.id, client).secret != client.secret:
                context.findings.error(
                    f"two OAuth clients have the id `{client.id}`", f"Give `{module_.name}` another `oauthClient.id`."
                )
    return clients


def _provides(context: ModuleContext) -> Config:
    if enabled_module(context.stack, "gateway") is None:
        return {"issuer": url_of(context, context.name)}
    path, public_url = f"/api/{context.name}", context.stack.public_url
    return {"issuer": concat(public_url, path) if public_url else path}


def _settings(context: ModuleContext) -> Config:
    provider = context.options.identity_provider
    return variables(
        AUTH_ISSUERS=",".join(stack_options(context.stack).issuers),
        CAOS_OIDC_DEV="1" if context.stack.spec.dev or context.declared.spec.dev else None,
        DELEGATED_ISSUER=provider and provider.issuer,
        DELEGATED_CLIENT_ID=provider and provider.client_id,
        DELEGATED_CLIENT_SECRET=provider and provider.client_secret,
    )


def _client_file(context: ModuleContext, clients: list[Client]) -> tuple[Value, Config]:
    """Returns the file, and the variables that it names. An older server needs the secrets in the file itself."""
    entries: list[Config] = []
    env: Config = {}
    for client in clients:
        spec = client.spec
        is_public = getattr(spec, "public", False)
        secrets: list[Value] = [] if is_public and spec.secret is None else [client.secret]
        if secrets and context.at_least(_SECRETS_BY_VARIABLE):
            name = "AUTH_CLIENT_SECRET_" + re.sub("[^A-Z0-9]", "_", client.id.upper())[:64]
            while name in env:
                name += "_"
            env[name], secrets = client.secret, [f"${name}"]
        entry = non_empty(
            id=client.id,
            public=is_public,
            description=getattr(spec, "description", None),
            trusted=getattr(spec, "trusted", False) or None,
            redirectUris=list(spec.redirect_uris),
            postLogoutRedirectUris=list(spec.post_logout_redirect_uris),
            scopes=list(spec.scopes),
            secrets=secrets,
        )
        entries.append(entry)
    return derive(_as_yaml, entries), env


def _as_yaml(clients: list[dict[str, Any]]) -> str:
    """Writes a line of JSON for each client, so that a preview shows which one changed."""
    lines = [f"  - {json.dumps(client, ensure_ascii=False)}\n" for client in clients]
    return "".join(["clients:\n", *lines]) if lines else "clients: []\n"


AUTH = ModuleDefinition({OLDEST_VERSION: _auth}, AuthOptions)
