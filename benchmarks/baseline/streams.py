"""The simplest dynamic provider for a stream or a consumer: it only creates."""

import asyncio
import json
from typing import Any

import nats
import pulumi


async def _request(props: dict[str, Any]) -> None:
    async with await nats.connect(props["url"]) as connection:
        reply = await connection.request(props["subject"], props["body"].encode(), timeout=30)
    if error := json.loads(reply.data).get("error"):
        raise RuntimeError(error)


class Provider(pulumi.dynamic.ResourceProvider):
    def create(self, props: dict[str, Any]) -> pulumi.dynamic.CreateResult:
        asyncio.run(_request(props))
        return pulumi.dynamic.CreateResult(props["subject"], props)


class JetStreamObject(pulumi.dynamic.Resource):
    def __init__(self, name: str, props: dict[str, Any], opts: pulumi.ResourceOptions) -> None:
        super().__init__(Provider(), name, props, opts)
