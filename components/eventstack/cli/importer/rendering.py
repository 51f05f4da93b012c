"""Plans printed config just as `eventstack check` and `pulumi up` would."""

from eventstack.cli.importer.defaults import without_defaults
from eventstack.cli.importer.inputs import Key, key_of
from eventstack.cli.offline import Checked, check_text
from eventstack.core.importing.result import Config, Imported
from eventstack.core.importing.vault import Vault
from eventstack.core.opaque import with_labels
from eventstack.core.problems import Problem
from eventstack.kube.manifests import Manifest

SIZE_LIMIT = "the config takes"
"""Starts the one error that is about all of the config, and not about what a key says."""


def checked(config: Config, vault: Vault) -> Checked:
    secrets = {name: {"secure": ""} for name in vault.values if vault.kind == "config"}
    return check_text(Imported(config | {"eventstack:secrets": secrets}, {}, []).text)


def render_stack(name: str, config: Config, vault: Vault) -> tuple[dict[Key, Manifest], list[Problem]]:
    result = checked({"eventstack:stacks": {name: config}}, vault)
    errors = [each.problem for each in result.errors if not each.problem.cause.startswith(SIZE_LIMIT)]
    return {key_of(manifest): manifest for manifest in result.plan.manifests}, errors


def plain(rendered: Manifest) -> Manifest:
    """In the form that the input has."""
    return without_defaults(with_labels(rendered))
