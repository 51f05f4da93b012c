"""The named sets of module versions. A released set never changes."""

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
