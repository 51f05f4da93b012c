"""A stream or consumer as the server has it, and the mark by which we know ours."""

import json
import re
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from eventstack.broker.nats.fields import Config
from eventstack.model.adoption import ADOPTED_FROM
from eventstack.model.owner import is_same_owner

OWNER = "eventstack.dev/owner"
CLAIM = "eventstack.dev/claim"

# NATS 2.9 has no metadata, so there the mark ends the description.
_IN_DESCRIPTION = re.compile(r" ?\[eventstack owner=(\S+) claim=(\w+)(?: from=(\S+))?\]$")

RESUMED_AT = "resumed_at"
"""Our own field in a consumer's config: the sequence at which it was made again, whatever start it declares."""
_START = ("deliver_policy", "opt_start_seq", "opt_start_time")
_DECLARED_START = re.compile(r" ?\[eventstack resumed (\{.*\})\]$")


def with_real_start(config: Config) -> Config:
    """The declared start goes into the description, which every version of NATS has."""
    if RESUMED_AT not in config:
        return config
    note = f"[eventstack resumed {json.dumps({key: config[key] for key in _START if key in config})}]"
    return {key: value for key, value in config.items() if key not in (*_START, RESUMED_AT)} | {
        "deliver_policy": "by_start_sequence",
        "opt_start_seq": config[RESUMED_AT],
        "description": " ".join(filter(None, (config.get("description"), note))),
    }


class Mark(NamedTuple):
    owner: str
    """The Pulumi organization, project and stack."""
    claim: str
    """Drawn by the resource that last made or adopted it. Only that resource deletes it."""
    adopted_from: str | None = None
    """The `text` of its former owner, until the takeover is finished."""

    def put_on(self, config: Config, *, has_metadata: bool) -> Config:
        if has_metadata:
            marks = {OWNER: self.owner, CLAIM: self.claim} | (
                {ADOPTED_FROM: self.adopted_from} if self.adopted_from else {}
            )
            return {**config, "metadata": {**config.get("metadata", {}), **marks}}
        former = f" from={self.adopted_from}" if self.adopted_from else ""
        text = f"[eventstack owner={self.owner} claim={self.claim}{former}]"
        return {**config, "description": " ".join(filter(None, (config.get("description"), text)))}


@dataclass(frozen=True)
class Live:
    stream: str
    consumer: str | None
    config: Config
    """Without the mark and the server's own metadata, and with a consumer's filters always as a list."""
    owner: str | None
    claim: str | None
    info: dict[str, Any]
    given_up: int = 0
    """At most so many messages are still kept for a consumer that no longer delivers them."""
    adopted_from: str | None = None

    @classmethod
    def from_info(cls, info: dict[str, Any]) -> Self:
        config = dict(info["config"])
        metadata = {key: value for key, value in config.get("metadata", {}).items() if not key.startswith("_nats.")}
        owner, claim, former = (metadata.pop(key, None) for key in (OWNER, CLAIM, ADOPTED_FROM))
        config["metadata"] = metadata
        if written := _IN_DESCRIPTION.search(config.get("description", "")):
            config["description"] = config["description"][: written.start()]
            owner, claim, former = owner or written[1], claim or written[2], former or written[3]
        if "stream_name" not in info:
            return cls(config["name"], None, config, owner, claim, info, adopted_from=former)
        if "opt_start_seq" in config and (note := _DECLARED_START.search(config.get("description", ""))):
            config[RESUMED_AT] = config.pop("opt_start_seq")
            config |= {"deliver_policy": "all", **json.loads(note[1]), "description": note.string[: note.start()]}
        single = config.pop("filter_subject", "")
        config["filter_subjects"] = [single] if single else config.get("filter_subjects", [])
        return cls(info["stream_name"], info["name"], config, owner, claim, info, adopted_from=former)

    def is_ours(self, owner: str) -> bool:
        """By its mark."""
        return is_same_owner(self.owner, owner)

    def rival(self, owner: str) -> str | None:
        """The owner that its mark names, if that is another."""
        return None if self.is_ours(owner) else self.owner

    @property
    def key(self) -> str:
        """The name by which its loss is allowed."""
        return f"{self.stream}/{self.consumer}" if self.consumer else self.stream

    @property
    def feeds_a_stream(self) -> bool:
        """Whether it is a consumer that the server made for a mirror or a source."""
        return bool(self.config.get("sourcing"))

    @property
    def identity(self) -> tuple[str, str]:
        """The same under each of a server's addresses, and different for a namesake on another server."""
        return self.key, self.claim or self.created

    @property
    def created(self) -> str:
        """Proves sameness only: a restart can change it."""
        return str(self.info["created"])

    @property
    def messages(self) -> int:
        """Stored in a stream, or not acknowledged by a consumer."""
        if self.consumer:
            return int(self.info["num_pending"] + self.info["num_ack_pending"] + self.given_up)
        return int(self.info["state"]["messages"])
