"""Plans printed config just as `eventstack check` and `pulumi up` would."""

from eventstack.importer.defaults import without_defaults
from eventstack.importer.inputs import Key, key_of
from eventstack.importer.result import Config, Imported
from eventstack.importer.vault import Vault
from eventstack.model.kubernetes.manifests import Manifest
from eventstack.model.opaque import with_labels
from eventstack.model.problems import Problem
from eventstack.program.offline import CheckResult, check_text

SIZE_LIMIT = "the config takes"
"""Starts the one error that is about all of the config, and not about what a key says."""


def checked(config: Config, vault: Vault) -> CheckResult:
    secrets = {name: {"secure": ""} for name in vault.values if vault.kind == "config"}
    return check_text(Imported(config | {"eventstack:secrets": secrets}, {}, []).text)


def render_stack(name: str, config: Config, vault: Vault) -> tuple[dict[Key, Manifest], list[Problem]]:
    result = checked({"eventstack:stacks": {name: config}}, vault)
    errors = [each.problem for each in result.errors if not each.problem.cause.startswith(SIZE_LIMIT)]
    return {key_of(manifest): manifest for manifest in result.plan.manifests}, errors


def plain(rendered: Manifest) -> Manifest:
    """In the form that the input has."""
    return without_defaults(with_labels(rendered))
