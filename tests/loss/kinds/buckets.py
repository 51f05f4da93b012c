"""Key-value buckets, of brokers and of stacks. A bucket's data is every value of every key."""

from collections import Counter

from tests.loss.kinds.kind import edit, toggle
from tests.loss.kinds.stream_config import BUCKET_PREFIX, Wanted
from tests.loss.kinds.streams import Stored, StreamFacts
from tests.loss.oracle import Name, Thing
from tests.loss.world import owner_of


class Buckets(Stored):
    nouns = ("bucket",)

    def wanted(self, config):
        return {
            Name(name, "bucket", bucket): Wanted(config.url(owner.get("broker", owner)), settings)
            for name, owner in config.owners.items()
            for bucket, settings in owner.get("buckets", {}).items()
        }

    def furnish_stack(self, name, stack):
        stack["buckets"] = {f"{name}-carts": self._new_bucket()}

    def furnish_broker(self, name, broker):
        if self.world.rng.random() < 0.5:
            self.furnish_stack(name, broker)

    def _new_bucket(self):
        return {"history": 3, "storage": "file"}

    def observe(self):
        for url, server in self.world.servers.items():
            for info in (
                each
                for each in server.streams()
                if each["config"]["name"].startswith(BUCKET_PREFIX + self.world.prefix)
            ):
                stream = info["config"]["name"]
                name, facts = (
                    stream.removeprefix(BUCKET_PREFIX),
                    StreamFacts(info["config"], server.messages(stream), []),
                )
                values = frozenset((url, stream, info["created"], sequence) for sequence in facts.messages)
                yield Thing(Name(owner_of(name), "bucket", name), url, values, birth=info["created"], facts=facts)

    def is_endangered(self, bucket, config):
        wanted, live = self.wanted(config).get(bucket.name), bucket.facts
        if wanted is None or wanted.url != bucket.place:
            return bool(live.messages)
        longest = max(Counter(subject for subject, _ in live.messages.values()).values(), default=0)
        return wanted.settings["storage"] != live.config["storage"] or longest > wanted.settings["history"]

    def remove(self, thing):
        self.world.servers[thing.place].delete(BUCKET_PREFIX + thing.name.short)

    @edit(3)
    def add_or_remove_a_bucket(self):
        config = self.world.config
        if not (owner := self.world.pick(self.owners_on_nats())):
            return None
        name = f"{owner}-{self.world.pick(['carts', 'carts', 'users'])}"
        return f"{owner}, buckets: {toggle(config.owners[owner].setdefault('buckets', {}), name, self._new_bucket())}"

    @edit(3)
    def switch_history(self):
        return self._switch("history", 1, 3)

    @edit(1)
    def switch_storage(self):
        return self._switch("storage", "file", "memory")

    @edit(1)
    def limit_the_age(self):
        return self._change(lambda settings: toggle(settings, "ttl", "24h"))

    def use(self):
        done = []
        for bucket in self.world.live("bucket"):
            key, count = self.world.pick("ab"), self.world.pick([1, 2])
            self.world.servers[bucket.place].publish(f"$KV.{bucket.name.short}.{key}", count)
            done.append(f"{count} under {key} in {bucket.name.short}")
        return done and f"values are put: {', '.join(done)}"
