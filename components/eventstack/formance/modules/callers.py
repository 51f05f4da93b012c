"""The modules that only call others through the gateway: wallets, reconciliation and stargate."""

from pydantic import Field

from eventstack.formance.groups import variables
from eventstack.formance.modules.shapes import OLDEST, Config, api, database, module, read_and_write, service
from eventstack.formance.neighbours import find, need_modules, token_issuers, url_of
from eventstack.formance.options import ApiOptions, ModuleOptions, ProtectedOptions
from eventstack.model.sensitive import Sensitive, Text
from eventstack.model.urls import PublicUrl
from eventstack.stack.definition import ANY_VERSION, ModuleContext, ModuleDefinition


class StargateOptions(ModuleOptions):
    server_url: PublicUrl = Field(description="The Stargate server, as `host:port`.")
    organization_id: Text = Field(description="The organization that the server knows the stack under.")
    stack_id: Text = Field(description="The stack's id there.")
    issuer: PublicUrl = Field(description="The OpenID provider that issues its tokens.")
    client_id: Text = Field(description="Its client at that provider.")
    client_secret: Sensitive = Field(description="That client's secret.")
    tls: bool = Field(default=True, description="Whether it connects to the server by TLS.")


def _wallets(context: ModuleContext) -> Config:
    need_modules(context, "gateway", "ledger")
    return module(
        context,
        {context.name: api("protected", "licence", args=["serve"])},
        oauthClient={"scopes": read_and_write("ledger")} if find(context.stack, "auth") else None,
        dependsOn=token_issuers(context),
    )


def _reconciliation(context: ModuleContext) -> Config:
    need_modules(context, "gateway", "ledger", "payments")
    return module(
        context,
        {context.name: api("protected", "licence", env={"POSTGRES_DATABASE_NAME": "$(POSTGRES_DATABASE)"})},
        database=database(),
        oauthClient={"scopes": ["ledger:read", "payments:read"]},
        dependsOn=token_issuers(context),
    )


def _stargate(context: ModuleContext) -> Config:
    need_modules(context, "gateway")
    options: StargateOptions = context.options
    env = variables(
        ORGANIZATION_ID=options.organization_id,
        STACK_ID=options.stack_id,
        STARGATE_SERVER_URL=options.server_url,
        GATEWAY_URL=url_of(context, find(context.stack, "gateway") or "gateway"),
        STARGATE_AUTH_CLIENT_ID=options.client_id,
        STARGATE_AUTH_CLIENT_SECRET=options.client_secret,
        STARGATE_AUTH_ISSUER_URL=options.issuer,
        TLS_ENABLED=None if options.tls else False,
    )
    return module(context, {context.name: service("licence", listen="BIND", env=env)})


WALLETS = ModuleDefinition({OLDEST: _wallets}, ProtectedOptions)
RECONCILIATION = ModuleDefinition({OLDEST: _reconciliation}, ApiOptions)
STARGATE = ModuleDefinition({ANY_VERSION: _stargate}, StargateOptions)
