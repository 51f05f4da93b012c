"""The catalog behind `from: formance`, and its version sets."""

from eventstack.formance.auth import AUTH
from eventstack.formance.gateway import GATEWAY
from eventstack.formance.groups import GROUPS
from eventstack.formance.ledger import LEDGER
from eventstack.formance.options import CATALOG_NAME, StackOptions
from eventstack.formance.payments import PAYMENTS
from eventstack.formance.small_modules import (
    ORCHESTRATION,
    RECONCILIATION,
    STARGATE,
    TRANSACTION_PLANE,
    WALLETS,
    WEBHOOKS,
)
from eventstack.stack.definition import Catalog

_V2_2 = {
    "auth": "v2.4.3",
    "gateway": "v2.3.1",
    "ledger": "v2.2.59",
    "orchestration": "v2.0.33",
    "payments": "v2.0.33",
    "reconciliation": "v2.0.33",
    "stargate": "v2.2.2",
    "wallets": "v2.1.5",
    "webhooks": "v2.4.1",
}
_V3_0 = _V2_2 | {"orchestration": "v2.1.1", "payments": "v3.0.19", "reconciliation": "v2.3.1"}
_V3_1 = _V3_0 | {"ledger": "v2.3.22", "orchestration": "v2.4.1"}
_V3_2 = _V3_1 | {
    "auth": "v2.5.0",
    "ledger": "v2.4.12",
    "orchestration": "v2.6.0",
    "payments": "v3.4.0",
    "reconciliation": "v2.4.1",
    "transactionplane": "v0.11.1",
    "wallets": "v2.2.0",
    "webhooks": "v2.5.3",
}

VERSION_SETS = {"v2.2": _V2_2, "v3.0": _V3_0, "v3.1": _V3_1, "v3.2": _V3_2}
"""The named sets of module versions. A released set never changes."""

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
    former_operator="eventstack.formance.operator:FormanceOperator",
    unavailable={
        "search": "Formance has retired it, and its operator deploys nothing for it since v3.0.0",
        "mcp": "the catalog does not cover it. Declare it as a module of your own, with `image`",
    },
    # Transactionplane began at v0, long after the others learnt to share one stream.
    broker_mode_modules=frozenset(_MODULES) - {"transactionplane"},
)
