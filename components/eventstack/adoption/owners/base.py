"""The interface that every former owner implements, and the takeover that `finish` and `undo` show it."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import ClassVar, NamedTuple, Self

from eventstack.adoption.originals import Original
from eventstack.clients.kubernetes.cluster import Cluster
from eventstack.engine.observer import LiveComponent
from eventstack.model.handler import Handler, Props
from eventstack.model.kind import Planned
from eventstack.model.kubernetes.fields import managed_fields_of
from eventstack.model.kubernetes.manifests import Manifest, ObjectId
from eventstack.model.owner import Owner


@dataclass(frozen=True)
class FormerOwner:
    """A tool that managed a resource before Eventstack. The defaults suit one that keeps no records.

    The fields are stored in the marks of adopted resources, so never rename them.
    """

    name: str = ""
    namespace: str = ""
    kind: str = ""
    """A controller manages the resource through an object of this kind."""
    api_version: str = ""

    sort: ClassVar[str]
    """The stored record names the subclass by this."""
    tracking_marks: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """The tool recognises its objects by these `labels` and `annotations`, so an adoption removes them."""
    prunes: ClassVar[bool] = True
    """The tool may delete an object that it manages."""
    redeploys: ClassVar[bool] = False
    """The tool deploys again whatever is still in its source."""
    is_stopped_by_user: ClassVar[bool] = False
    """The user stops the tool for the takeover, and has to start it again after `undo`."""
    keeps_protection: ClassVar[bool] = True
    """The `protection` annotations stay after `finish`, because that cannot make the tool forget the object."""

    @classmethod
    def detect(cls, live: Manifest) -> Self | None:
        """Returns the owner of this sort that the object's metadata names."""
        return None

    @property
    def record(self) -> str:
        """The marks store this text."""
        fields = {key: value for key, value in asdict(self).items() if value}
        return json.dumps({"sort": self.sort, **fields}, separators=(",", ":"))

    def __str__(self) -> str:
        raise NotImplementedError

    @property
    def summary_name(self) -> str:
        """A summary names a controller once, however many of its objects are involved."""
        return str(self)

    @property
    def conflict(self) -> str:
        """This follows an object's name in the error of a run that does not adopt it."""
        return f"already exists, and Eventstack did not make it: it is from {self}"

    @property
    def how_to_stop(self) -> str | None:
        """This is None for a tool that does nothing unless a person runs it."""
        return None

    @property
    def protection(self) -> dict[str, str]:
        """These annotations keep the tool from pruning an object that it still lists."""
        return {}

    def why_not_stop(self, cluster: Cluster) -> tuple[str, str] | None:
        """Returns the cause and the fix if `stop` would leave the tool able to delete what is taken."""
        return None

    def stop(self, cluster: Cluster) -> None:
        """Makes the tool harmless before its objects are taken, where Eventstack can do that."""

    @classmethod
    def involved_in(cls, takeover: "Takeover") -> Iterable["FormerOwner"]:
        """Returns the owners of this sort for which `finish` and `undo` call the methods below."""
        return ()

    def plan_cleanup(self, takeover: "Takeover") -> "Cleanup":
        """Finds the records that `finish` removes. It only reads."""
        raise NotImplementedError

    def before_cleanup(self, takeover: "Takeover", cleanup: "Cleanup") -> None:
        """Makes it safe to remove the records."""

    def why_not_hand_back(self, takeover: "Takeover", undone_owners: Collection[Owner]) -> Iterable[str]:
        """Returns the reasons to refuse `undo`. `undone_owners` has the mark of each component that it covers."""
        return ()

    def describe_hand_back(self, takeover: "Takeover") -> Iterable[str]:
        """Returns the lines in which `undo` says what `hand_back` does."""
        return ()

    def hand_back(self, takeover: "Takeover") -> None:
        """Lets the tool manage its objects again, after `undo` has restored them."""


@dataclass
class Cleanup:
    """What `finish` does to be rid of one former owner."""

    records: list[Manifest] = field(default_factory=list)
    """They are removed in this order."""
    orphaned: list[Manifest] = field(default_factory=list)
    """The records own these objects, which are to stay."""
    collected: list[Manifest] = field(default_factory=list)
    """The records own these objects, which Kubernetes deletes with them."""
    obstacles: list[str] = field(default_factory=list)
    unadopted: dict[ObjectId, str] = field(default_factory=dict)
    """Each of these objects is an obstacle, with the given text, unless another cleanup removes it as a record."""
    preparation: str = ""
    """This tells the user what `before_cleanup` does."""
    warning: str = ""


class MarkedResource(NamedTuple):
    """A live resource that carries its own owner mark and is not a Kubernetes object, such as a stream."""

    entry: Planned
    handler: Handler
    props: Props
    """The handler finds the resource by these."""
    is_ours: bool
    former: FormerOwner | None

    @property
    def title(self) -> str:
        return f"{self.entry.kind.noun} {self.entry.kind.name_of(self.entry.inputs)}"


@dataclass(frozen=True)
class Takeover:
    """What one component has adopted, and has not yet kept for good or handed back."""

    component: LiveComponent
    originals: Sequence[Original]
    marked: Sequence[MarkedResource]
    """These include the resources that were not adopted."""
    former_owners: Sequence[FormerOwner] = ()
    """The user is told that the component was taken over from these."""
    involved: Sequence[FormerOwner] = ()
    """`finish` and `undo` have work to do for these. A Helm release that Flux made is only among these."""

    @property
    def cluster(self) -> Cluster:
        return self.component.cluster

    @property
    def namespace(self) -> str | None:
        """Only a stack has one."""
        plan = self.component.plan
        return plan.outputs.get("namespace") if plan.component_kind == "StackComponent" else None

    def __str__(self) -> str:
        return f"{self.component.plan.title}, taken over from {name_owners(self.former_owners)}"


def name_owners(owners: Iterable[FormerOwner]) -> str:
    return " and ".join(dict.fromkeys(owner.summary_name for owner in owners))


def field_managers(live: Manifest) -> list[str]:
    """Leaves out those that only write a subresource, such as the status or the scale."""
    return [entry["manager"] for entry in managed_fields_of(live) if "subresource" not in entry]
