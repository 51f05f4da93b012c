"""Plans printed config just as `eventstack check` and `pulumi up` would."""

from eventstack.cli.offline import Checked, check_text
from eventstack.core.importing.result import Config, Imported
from eventstack.core.importing.vault import Vault

SIZE_LIMIT = "the config takes"
"""Starts the one error that is about all of the config, and not about what a key says."""


def checked(config: Config, vault: Vault) -> Checked:
    secrets = {name: {"secure": ""} for name in vault.values if vault.kind == "config"}
    return check_text(Imported(config | {"eventstack:secrets": secrets}, {}, []).text)
