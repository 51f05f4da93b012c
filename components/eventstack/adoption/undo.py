"""Hands what was taken over back to its former owner.

The state goes first. From then on neither `up` nor `destroy` gets at the objects, however far this command comes.
"""

from collections.abc import Iterator, Sequence
from functools import partial

from eventstack.adoption.former import images_of
from eventstack.adoption.open import OnBroker, Takeover
from eventstack.adoption.originals import Original, restore
from eventstack.adoption.owners import helm
from eventstack.adoption.proposal import Proposal, by_kind
from eventstack.adoption.state import State
from eventstack.adoption.step import ADOPTION
from eventstack.clients.kubernetes.cluster import retry_on_conflict
from eventstack.clients.kubernetes.deletion import delete_all
from eventstack.model.differences import dig
from eventstack.model.kubernetes.manifests import Manifest, ObjectId, identify
from eventstack.model.kubernetes.names import MODULE_LABEL
from eventstack.model.kubernetes.ownership import is_ours, owner_of


def propose_undo(takeovers: Sequence[Takeover], state: State) -> Proposal:
    proposal = Proposal("the takeover cannot be undone")
    proposal.steps.append(partial(_let_go, takeovers, state))
    for takeover in takeovers:
        title = takeover.component.plan.title
        lives = [(each, takeover.component.cluster.get(each.identity)) for each in takeover.originals]
        proposal.lines.append(f"{takeover}:")
        proposal.show("hands back as they were, which rolls their pods", by_kind(each.identity for each, _ in lives))
        proposal.show("of which", (line for each, live in lives for line in _reversals(each, live)))
        proposal.show("hands back with their data and present settings", (each.title for each in _taken(takeover)))
        proposal.show(
            "deletes, since they may shut out the former pods", map(str, map(identify, _added_policies(takeover)))
        )
        proposal.show("gives back their records", map(str, takeover.releases))
        proposal.show("ends the pause of", (f"the {each.group} operator" for each in takeover.predecessors))
        if any(each.is_finishing for each in takeover.originals):
            proposal.obstacles.append(f"`finish` has begun for {title}. Run it again to complete it.")
        proposal.obstacles += (line for each, live in lives for line in _downgrades(takeover, state, each, live))
        proposal.obstacles += _exposed(takeover, takeovers)
        proposal.obstacles += _left_to_nobody(takeover)
        for each in takeover.predecessors:
            proposal.obstacles += each.reasons_to_stay(takeover.component.cluster, takeover.namespace)
        proposal.steps.append(partial(_hand_back, takeover))
        proposal.afterwards.append(f"What {title} had taken over is handed back.")
    if any(each.sort in ("nack", "argocd", "flux") for takeover in takeovers for each in takeover.formers):
        proposal.afterwards.append("If you stopped NACK, Argo CD or Flux for the takeover, start it again.")
    proposal.afterwards += (
        "`pulumi up` refuses to take it again. Remove it from the config, and `up` deletes what Eventstack had added.",
        "For another attempt, run `eventstack takeover retry`.",
    )
    return proposal


def _taken(takeover: Takeover) -> list[OnBroker]:
    """With those whose mark the former owner has erased since."""
    return [each for each in takeover.on_broker if each.former or each.live.owner is None]


def _added_policies(takeover: Takeover) -> list[Manifest]:
    """Those that deny come first."""
    component, saved = takeover.component, [each.holder["metadata"]["creationTimestamp"] for each in takeover.originals]
    planned = {identify(each.inputs) for each in component.plan.of("NetworkPolicy")}
    namespaces = {each.namespace for each in planned} if saved else ()
    taken = {each.identity for each in takeover.originals}
    added = [
        live
        for namespace in namespaces
        for live in component.cluster.select("networking.k8s.io/v1", "NetworkPolicy", namespace)
        if identify(live) in planned - taken
        and is_ours(live, component.owner)
        and live["metadata"]["creationTimestamp"] >= min(saved)
    ]
    return sorted(added, key=lambda each: ("ingress" in each["spec"], each["metadata"]["name"]))


def _exposed(takeover: Takeover, undone: Sequence[Takeover]) -> Iterator[str]:
    """Once a release has its manifest back, `helm uninstall` deletes all that it lists."""
    for release in takeover.releases:
        for live in helm.live_objects(takeover.component.cluster, release):
            if owner_of(live) and not any(is_ours(live, each.component.owner) for each in undone):
                yield (
                    f"{release} would get {identify(live)} back too, which {owner_of(live)} has taken over. "
                    "Undo both in one command, or finish both."
                )


def _left_to_nobody(takeover: Takeover) -> Iterator[str]:
    """NACK's objects are not saved, and a `finish` that was interrupted may have removed some."""
    for each in takeover.on_broker:
        former = each.former
        if former and former.sort == "nack":
            keeper = ObjectId(former.api_version, former.kind, former.namespace, former.name)
            if takeover.component.cluster.get(keeper) is None:
                yield f"{former} is gone, so nothing would keep {each.title}. Run `finish`, or apply that object again."


def _let_go(takeovers: Sequence[Takeover], state: State) -> None:
    for takeover in takeovers:
        on_broker, title = [each.entry.key for each in _taken(takeover)], takeover.component.title
        state.forget(title, {*on_broker, *(str(each.identity) for each in takeover.originals)})
        state.hold(title, [*on_broker, ADOPTION])
    state.save()


def _hand_back(takeover: Takeover) -> None:
    component = takeover.component
    delete_all(component.cluster, _added_policies(takeover))
    # What a pod reads comes before the pod.
    for original in sorted(takeover.originals, key=lambda each: dig(each.manifest, "spec", "template") is not None):
        restore(component.cluster, original, component.owner)
    for each in _taken(takeover):
        each.mark(component.environment, is_kept=False)
    for release in takeover.releases:
        retry_on_conflict(partial(helm.rearm, component.cluster, release))
    for predecessor in takeover.predecessors:
        predecessor.resume(component.cluster, takeover.namespace)
    for original in takeover.originals:
        component.cluster.delete(identify(original.holder))


def _reversals(original: Original, live: Manifest | None) -> Iterator[str]:
    """What may have been changed on purpose since."""
    was, identity = original.manifest, original.identity
    if live is None:
        yield f"{identity} is gone, and " + ("is made again" if original.can_be_remade else "cannot be made again")
    elif images_of(live) != images_of(was):
        yield f"{identity} goes back from {', '.join(images_of(live))} to {', '.join(images_of(was))}"
    elif identity.kind == "Secret" and live.get("data") != was.get("data"):
        yield f"{identity} gets its former values"


def _downgrades(takeover: Takeover, state: State, original: Original, live: Manifest | None) -> Iterator[str]:
    if live is None or not (images := images_of(original.manifest)) or images == images_of(live):
        return
    module = dig(live, "metadata", "labels", MODULE_LABEL)
    migration = state.inputs_of(takeover.component.title, f"Run {module}/migrate")
    version = migration.get("version")
    if not migration.get("allowDowngrade", True) and not any(f":{version}@" in f"{image}@" for image in images):
        yield (
            f"the database of `{module}` was migrated to {version}, which {images[0]} may not be able to use. To go "
            "back anyway, set the module's `database.migrate.allowDowngrade: true`, and run `pulumi up` first."
        )
