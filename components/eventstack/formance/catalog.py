"""The catalog behind `from: formance`."""

from eventstack.formance.groups import GROUPS
from eventstack.formance.modules.auth import AUTH
from eventstack.formance.modules.callers import RECONCILIATION, STARGATE, WALLETS
from eventstack.formance.modules.consumers import ORCHESTRATION, TRANSACTION_PLANE, WEBHOOKS
from eventstack.formance.modules.gateway import GATEWAY
from eventstack.formance.modules.ledger import LEDGER
from eventstack.formance.modules.payments import PAYMENTS
from eventstack.formance.options import CATALOG_NAME, StackOptions
from eventstack.formance.takeover.predecessor import Operator
from eventstack.formance.version_sets import VERSION_SETS
from eventstack.stack.definition import Catalog

_MODULES = {
    "auth": AUTH,
    "gateway": GATEWAY,
    "ledger": LEDGER,
    "orchestration": ORCHESTRATION,
    "payments": PAYMENTS,
    "reconciliation": RECONCILIATION,
    "stargate": STARGATE,
    "transactionplane": TRANSACTION_PLANE,
    "wallets": WALLETS,
    "webhooks": WEBHOOKS,
}

CATALOG = Catalog(
    name=CATALOG_NAME,
    modules=_MODULES,
    version_sets=VERSION_SETS,
    options=StackOptions,
    groups=GROUPS,
    predecessor=Operator(),
    unavailable={
        "search": "Formance has retired it, and its operator deploys nothing for it since v3.0.0",
        "mcp": "the catalog does not cover it. Declare it as a module of your own, with `image`",
    },
    # Transactionplane began at v0, long after the others learnt to share one stream.
    broker_mode_modules=frozenset(_MODULES) - {"transactionplane"},
)
