"""A stream or a consumer as the server has it, and the mark on it by which we recognise ours."""

import json
import re
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple, Self

from eventstack.model.adoption import ADOPTED_FROM
from eventstack.model.owner import Owner, is_same_owner

Json = dict[str, Any]

# Releases up to 0.3 put the mark into an asset's metadata, under these keys.
_OWNER = "eventstack.dev/owner"
_INSTANCE_ID = "eventstack.dev/claim"
# NATS 2.9 has no metadata, so there the mark ended the description.
_MARK_IN_DESCRIPTION = re.compile(r" ?\[eventstack owner=(\S+) claim=(\w+)(?: from=(\S+))?\]$")

RESUMED_AT = "resumed_at"
"""Our own field in a consumer's config. It has the sequence at which a recreated consumer really started."""
_START_FIELDS = ("deliver_policy", "opt_start_seq", "opt_start_time")
# Releases up to 0.3 noted the declared start in the description.
_START_IN_DESCRIPTION = re.compile(r" ?\[eventstack resumed (\{.*\})\]$")


class AssetMark(NamedTuple):
    owner: str
    """The Pulumi organization, project and stack."""
    instance_id: str
    """A random id of the Pulumi resource that last created or adopted the asset. Only that resource deletes it."""
    adopted_from: str | None = None
    """The record of the former owner, which stays until the takeover is finished."""


class MoveRecord(NamedTuple):
    """Tells `up`, and a command that is run again, how far a stream's move or restore has come on this server."""

    owner: str
    backup: str
    """The folder that has the stream's messages."""
    origins: list[str]
    """When the streams were created that this one has taken the place of, the latest last. They are deleted."""
    restored: str | None = None
    """When the whole copy was created. Until then, this server lacks the messages."""
    moved_to: str | None = None
    """Names the server that has the stream now, if that is another one."""


def with_real_start(config: Json) -> Json:
    """Starts a consumer at its `RESUMED_AT`. The registry keeps its `declared_start`, so that the config reads back."""
    if RESUMED_AT not in config:
        return config
    real = {key: value for key, value in config.items() if key not in (*_START_FIELDS, RESUMED_AT)}
    return real | {"deliver_policy": "by_start_sequence", "opt_start_seq": config[RESUMED_AT]}


def declared_start(config: Json) -> Json | None:
    """Returns None unless the consumer really starts elsewhere."""
    declared = {key: config[key] for key in _START_FIELDS if key in config}
    return {"deliver_policy": "all"} | declared if RESUMED_AT in config else None


def with_declared_start(config: Json, declared: Json | None) -> Json:
    """Reverses `with_real_start`."""
    if declared is None or "opt_start_seq" not in config or RESUMED_AT in config:
        return config
    rest = {key: value for key, value in config.items() if key not in _START_FIELDS}
    return rest | {"deliver_policy": "all", **declared, RESUMED_AT: config["opt_start_seq"]}


@dataclass(frozen=True)
class LiveAsset:
    """A stream or a consumer. NATS calls both assets."""

    stream: str
    consumer: str | None
    config: Json
    """It lacks the mark and the server's own metadata, and always has a consumer's filters as a list."""
    info: Json
    """The server's whole answer."""
    owner: str | None
    instance_id: str | None
    adopted_from: str | None
    given_up: int = 0
    """The stream keeps up to this many messages that the consumer gave up on. The server's info does not tell."""
    is_mark_outdated: bool = False
    """The mark has to be written again: it is in the config, or its record has another time of creation."""
    is_rewritten: bool = False
    """Someone has put back the very config that our last update overwrote."""
    released_by: str | None = None
    """The owner that has stopped managing the asset, and left it on the server."""

    @classmethod
    def from_info(cls, info: Json) -> Self:
        config = dict(info["config"])
        metadata = {key: value for key, value in config.get("metadata", {}).items() if not key.startswith("_nats.")}
        owner, instance_id, former = (metadata.pop(key, None) for key in (_OWNER, _INSTANCE_ID, ADOPTED_FROM))
        config["metadata"] = metadata
        if written := _MARK_IN_DESCRIPTION.search(config.get("description", "")):
            config["description"] = config["description"][: written.start()]
            owner, instance_id, former = owner or written[1], instance_id or written[2], former or written[3]
        if "stream_name" not in info:
            return cls(config["name"], None, config, info, owner, instance_id, former, is_mark_outdated=bool(owner))
        if "opt_start_seq" in config and (note := _START_IN_DESCRIPTION.search(config.get("description", ""))):
            config = with_declared_start(config, json.loads(note[1])) | {"description": note.string[: note.start()]}
        single = config.pop("filter_subject", "")
        config["filter_subjects"] = [single] if single else config.get("filter_subjects", [])
        return cls(
            info["stream_name"], info["name"], config, info, owner, instance_id, former, is_mark_outdated=bool(owner)
        )

    @property
    def mark(self) -> AssetMark | None:
        """Returns the mark without its record of a former owner."""
        return AssetMark(self.owner, self.instance_id) if self.owner and self.instance_id else None

    @property
    def whole_mark(self) -> AssetMark | None:
        return self.mark._replace(adopted_from=self.adopted_from) if self.mark else None

    def with_mark(self, mark: AssetMark) -> Self:
        return replace(self, owner=mark.owner, instance_id=mark.instance_id, adopted_from=mark.adopted_from)

    def is_ours(self, owner: Owner) -> bool:
        return is_same_owner(self.owner, owner)

    def other_owner(self, owner: Owner) -> str | None:
        """Returns the owner that the mark names, unless that is `owner`. An asset without a mark has none."""
        return None if self.is_ours(owner) else self.owner

    @property
    def key(self) -> str:
        """Returns `stream` or `stream/consumer`, which is the name by which users allow its loss."""
        return f"{self.stream}/{self.consumer}" if self.consumer else self.stream

    @property
    def identity(self) -> tuple[str, str]:
        """The identity is the same under each address of one server. A copy on another server may share it."""
        return self.key, self.instance_id or self.created

    @property
    def created(self) -> str:
        """Equal times mean the same asset or a copy of it. On an older server, a restart can change it."""
        return str(self.info["created"])

    @property
    def messages(self) -> int:
        """Counts what a stream stores, or what a consumer has yet to acknowledge."""
        if self.consumer:
            return self.undelivered + self.unacknowledged + self.given_up
        return int(self.info["state"]["messages"])

    # Only a stream has these.

    @property
    def subjects(self) -> list[str]:
        return list(self.config.get("subjects", ()))

    @property
    def is_restored(self) -> bool:
        """A stream with messages from before its creation is from a snapshot, or a restart has changed its time."""
        times = (datetime.fromisoformat(self.info["state"][key]) for key in ("first_ts", "last_ts"))
        created = datetime.fromisoformat(self.created)
        return not self.config.get("mirror") and any(time.year > 1970 and time < created for time in times)

    @property
    def retention(self) -> str:
        return str(self.config["retention"])

    @property
    def first_sequence(self) -> int:
        return int(self.info["state"]["first_seq"])

    @property
    def last_sequence(self) -> int:
        return int(self.info["state"]["last_seq"])

    # Only a consumer has these.

    @property
    def filters(self) -> list[str]:
        """An empty list lets every subject pass."""
        return list(self.config["filter_subjects"])

    @property
    def feeds_a_stream(self) -> bool:
        """Tells whether the server made the consumer for a mirror or a source."""
        return bool(self.config.get("sourcing"))

    @property
    def last_delivered(self) -> int:
        """Returns the stream's sequence number of the newest message that was delivered."""
        return int(self.info["delivered"]["stream_seq"])

    @property
    def acknowledged_up_to(self) -> int:
        """Returns the stream's sequence number up to which every message was acknowledged."""
        return int(self.info["ack_floor"]["stream_seq"])

    @property
    def undelivered(self) -> int:
        return int(self.info["num_pending"])

    @property
    def unacknowledged(self) -> int:
        return int(self.info["num_ack_pending"])

    @property
    def redelivered(self) -> int:
        return int(self.info["num_redelivered"])
