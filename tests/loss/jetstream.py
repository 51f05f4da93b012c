"""Reads and fills a NATS server through its wire API, as publishers, readers and administrators do."""

import asyncio
import base64
import contextlib
import json
from itertools import islice

import nats

from sandbox.processes import wait_until

OWNERS = "EVENTSTACK_OWNERS"
_MISSING = (10014, 10037, 10059)  # a consumer, a message, a stream
_PATIENCE = 5  # a pod's, whose consumer may be deleted under it


class JetStream:
    """A `key` is `stream` or `stream/consumer`."""

    def __init__(self, url):
        self.url = url
        self._loop = asyncio.new_event_loop()
        self._wait = self._loop.run_until_complete
        self._client = self._wait(nats.connect(url, allow_reconnect=False, connect_timeout=20))
        self._stored = {}

    def close(self):
        self._wait(self._client.close())
        self._loop.close()

    def _request(self, subject, payload=b"", timeout=30):
        # A pulled message keeps its own subject, so each request needs an inbox of its own.
        return self._wait(self._client.request(subject, payload, timeout=timeout, old_style=True))

    def api(self, name, body=None):
        """None for what does not exist."""
        answer = json.loads(self._request(f"$JS.API.{name}", json.dumps(body).encode() if body else b"").data)
        if answer.get("error", {}).get("err_code") in _MISSING:
            return None
        assert "error" not in answer, answer
        return answer

    def _about(self, key, verb):
        return self.api(f"{'CONSUMER' if '/' in key else 'STREAM'}.{verb}.{key.replace('/', '.')}")

    def info(self, key):
        return self._about(key, "INFO")

    def delete(self, key):
        self._about(key, "DELETE")

    def streams(self):
        found = {info["config"]["name"]: info for info in self.api("STREAM.LIST")["streams"] or ()}
        return [found[name] for name in sorted(found) if name != OWNERS]

    def consumers(self, stream):
        return sorted(self.api(f"CONSUMER.LIST.{stream}")["consumers"] or (), key=lambda info: info["name"])

    def messages(self, stream):
        """The subject and the body of each, by its sequence number. Empty if there is no such stream."""
        if not (info := self.api(f"STREAM.INFO.{stream}", {"deleted_details": True})) or not info["state"]["messages"]:
            return {}
        state, known = info["state"], self._stored.setdefault((stream, info["created"]), {})
        sequences = sorted(set(range(state["first_seq"], state["last_seq"] + 1)) - set(state.get("deleted", ())))
        for sequence in sequences:
            if sequence not in known and (answer := self.api(f"STREAM.MSG.GET.{stream}", {"seq": sequence})):
                known[sequence] = answer["message"]["subject"], base64.b64decode(answer["message"].get("data", ""))
        return {sequence: known[sequence] for sequence in sequences if sequence in known}

    def add_stream(self, name, **config):
        self.api(f"STREAM.CREATE.{name}", {"name": name, **config})

    def copy_stream(self, name, target):
        """With its consumers, as `nats stream backup` and `restore` do."""
        chunks = self._wait(self._client.subscribe(self._client.new_inbox()))
        snapshot = self.api(f"STREAM.SNAPSHOT.{name}", {"deliver_subject": chunks.subject})
        inbox = target.api(f"STREAM.RESTORE.{name}", {key: snapshot[key] for key in ("config", "state")})
        while (chunk := self._wait(chunks.next_msg(30))).data:
            target._request(inbox["deliver_subject"], chunk.data)
            if chunk.reply:
                self._wait(chunk.respond(b""))
        assert "error" not in json.loads(target._request(inbox["deliver_subject"]).data)
        self._wait(chunks.unsubscribe())
        target._stored.clear()

    def send(self, subject, body):
        """Whether a stream acknowledged it."""
        with contextlib.suppress(nats.errors.Error):
            return "error" not in json.loads(self._request(subject, body, _PATIENCE).data)
        return False

    def publish(self, subject, count):
        for _ in range(count):
            assert "error" not in json.loads(self._request(subject, b"event").data)

    def receive(self, key, *, waits=False):
        """The messages that wait for a consumer, pulled or pushed. It ends early if the consumer goes."""
        if not (info := self.info(key)):
            return
        config = info["config"]
        with contextlib.suppress(nats.errors.Error):
            if "deliver_subject" not in config:
                subject = f"$JS.API.CONSUMER.MSG.NEXT.{key.replace('/', '.')}"
                request = b'{"batch": 1, "expires": 1000000000}' if waits else b'{"no_wait": true}'
                while (message := self._request(subject, request, _PATIENCE)).reply:
                    yield message
            elif info["num_pending"] and not info.get("paused"):
                pushed = self._wait(self._client.subscribe(config["deliver_subject"], config.get("deliver_group", "")))
                try:
                    yield from (self._wait(pushed.next_msg(_PATIENCE)) for _ in range(info["num_pending"]))
                finally:
                    self._wait(pushed.unsubscribe())
                    # The server notices a moment later, and would push the next message to nobody.
                    wait_until(lambda: not (self.info(key) or {}).get("push_bound"), "the pushes to end")

    def answer(self, message, answer):
        """Whether the server confirmed the `+ACK`, `+TERM` or `-NAK`."""
        with contextlib.suppress(nats.errors.Error):
            return bool(self._request(message.reply, answer.encode(), _PATIENCE))
        return False

    def read(self, key, count, answer):
        """Answers up to `count` messages, and gives those whose answer the server confirmed."""
        return [message for message in islice(self.receive(key), count) if self.answer(message, answer)]
