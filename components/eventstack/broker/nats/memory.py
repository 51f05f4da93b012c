"""What the handlers of streams and consumers pass on to each other during one run."""

from collections import defaultdict
from dataclasses import dataclass, field

from eventstack.broker.nats.fields import Config
from eventstack.broker.nats.subjects import SubjectIndex
from eventstack.clients.nats.jetstream import JetStream
from eventstack.clients.nats.live import LiveAsset
from eventstack.model.adoption import OwnerRecord
from eventstack.model.handler import Props
from eventstack.model.problems import EventstackError


@dataclass
class NatsMemory:
    """What this run has seen declared. An asset that leaves one component must not be deleted if another has it."""

    servers: dict[str, Props] = field(default_factory=dict)
    """Each component's present `server`. A removed resource has only the old one, whose password may be gone."""
    stream_configs: dict[tuple[JetStream, str], Config] = field(default_factory=dict)
    """The wire config that each declared stream will have after this run."""
    subjects: dict[JetStream, SubjectIndex] = field(default_factory=lambda: defaultdict(SubjectIndex))
    is_new: dict[JetStream, dict[str, bool]] = field(default_factory=lambda: defaultdict(dict))
    """For each declared stream and the registry, whether the server lacked it when this run first looked."""
    external_streams: set[tuple[str, str]] = field(default_factory=set)
    """The identities of the streams that the config names as `external`."""
    listed: set[str] = field(default_factory=set)
    """The keys on the guard's lists. A refused or failed run may have listed what it never made."""
    moved: set[str] = field(default_factory=set)
    """The components whose server has a new address."""
    copied_up_to: dict[tuple[JetStream, str], int] = field(default_factory=dict)
    """By former server and key, the stream's last sequence number when a check found nothing to leave behind."""
    stranded_streams: set[tuple[str, str]] = field(default_factory=set)
    """The component and name of each stream whose move an earlier check of this run found to be a loss."""
    left_behind: set[tuple[str, str]] = field(default_factory=set)
    """The component and key of each removed asset that stays on a server which its component has left."""
    former_owners: dict[tuple[str, str], OwnerRecord] = field(default_factory=dict)
    """The former owners that the program has found, by component and key."""
    _declared_by: dict[object, tuple[str, JetStream]] = field(default_factory=dict)

    def declare(self, component: str, jetstream: JetStream, key: str, live: LiveAsset | None) -> None:
        """Refuses an asset that two components declare, even under two addresses of one server."""
        identities = [(jetstream, key), live.identity] if live else [(jetstream, key)]
        for identity in identities:
            other, _ = self._declared_by.setdefault(identity, (component, jetstream))
            if other != component:
                raise EventstackError(
                    f"{key} on {jetstream.name} is declared by both {other} and {component}. "
                    "Keep one; the other can attach consumers with `external: true`."
                )

    def declaring_component(self, live: LiveAsset) -> str | None:
        return self._declared_by.get(live.identity, (None, None))[0]

    def declaring_server(self, live: LiveAsset) -> JetStream | None:
        """It may be another server than the asset's, if that has a copy with the same mark."""
        return self._declared_by.get(live.identity, (None, None))[1]
