"""Reads and fills a NATS server through its wire API, as publishers, readers and administrators do."""

import asyncio
import json

import nats

_MISSING = (10014, 10037, 10059)  # a consumer, a message, a stream


class JetStream:
    """A `key` is `stream` or `stream/consumer`."""

    def __init__(self, url):
        self.url = url
        self._loop = asyncio.new_event_loop()
        self._client = self._loop.run_until_complete(nats.connect(url, allow_reconnect=False, connect_timeout=20))

    def close(self):
        self._loop.run_until_complete(self._client.close())
        self._loop.close()

    def _request(self, subject, payload=b""):
        # A pulled message keeps its own subject, so each request needs an inbox of its own.
        return self._loop.run_until_complete(self._client.request(subject, payload, timeout=30, old_style=True))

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
        return sorted(self.api("STREAM.LIST")["streams"] or (), key=lambda info: info["config"]["name"])

    def consumers(self, stream):
        return sorted(self.api(f"CONSUMER.LIST.{stream}")["consumers"] or (), key=lambda info: info["name"])

    def messages(self, stream):
        """The subject of each, by its sequence number. Empty if there is no such stream."""
        found, sequence = {}, 0
        while answer := self.api(f"STREAM.MSG.GET.{stream}", {"seq": sequence + 1, "next_by_subj": ">"}):
            sequence = answer["message"]["seq"]
            found[sequence] = answer["message"]["subject"]
        return found

    def add_stream(self, name, **config):
        self.api(f"STREAM.CREATE.{name}", {"name": name, **config})

    def publish(self, subject, count):
        for _ in range(count):
            assert "error" not in json.loads(self._request(subject, b"event").data)

    def read(self, key, count, answer):
        """Answers up to `count` messages with `+ACK` or `-NAK`, and gives their sequence numbers."""
        sequences = []
        while len(sequences) < count:
            message = self._request(f"$JS.API.CONSUMER.MSG.NEXT.{key.replace('/', '.')}", b'{"no_wait": true}')
            if not message.reply:
                break
            self._request(message.reply, answer.encode())
            sequences.append(message.metadata.sequence.stream)
        return sequences
