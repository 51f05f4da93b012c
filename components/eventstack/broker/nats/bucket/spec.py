"""What can be set on a bucket. The keys have the names that NATS' clients give them."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, StrictBool, model_validator
from pydantic.alias_generators import to_camel

from eventstack.broker.nats.settings import Adopt, Description, Metadata, Placement, Replicas
from eventstack.broker.nats.subjects import Filled
from eventstack.model.problems import InvalidError
from eventstack.model.spec import Spec, satisfying
from eventstack.model.units import Duration, Size

BucketName = Annotated[
    str,
    Filled,
    satisfying(re.compile(r"[-a-zA-Z0-9_]{1,250}").fullmatch, "a bucket's name", "Use letters, digits, `_` and `-`."),
]


class BucketSpec(Spec):
    type: Literal["keyValue", "objectStore"] = Field(
        default="keyValue", description="Another type makes another bucket."
    )
    description: Description | None = Field(default=None, description="Text for people.")
    ttl: Duration | None = Field(default=None, description="How long a value or an object is kept.")
    history: Annotated[int, Field(strict=True, ge=1, le=64)] = Field(
        default=1, description="The values kept for each key."
    )
    max_bytes: Size | None = Field(default=None, description="The most that it holds. Beyond that, writes fail.")
    max_value_size: Size | None = Field(default=None, description="The largest value of a key.")
    storage: Literal["file", "memory"] | None = Field(default=None, description="Where it is kept. It cannot change.")
    replicas: Replicas | None = Field(
        default=None, description="Copies in a cluster. By default, the URL's `replicas`."
    )
    compression: Literal["none", "s2"] | None = Field(default=None, description="Compression on disk.")
    placement: Placement | None = Field(default=None, description="Which servers hold it.")
    metadata: Metadata | None = Field(default=None, description="Keys and values for your own use.")
    keep_on_delete: StrictBool = Field(default=False, description="Leaves it on the server when it is removed.")
    adopt: Adopt = Field(default=False, description="`project/stack` takes it from that Pulumi stack.")

    @model_validator(mode="after")
    def _suits_its_type(self) -> Self:
        if self.type == "objectStore" and (keys := sorted(self.model_fields_set & {"history", "max_value_size"})):
            raise InvalidError(f"an object store has no `{to_camel(keys[0])}`", "Remove it.")
        return self
