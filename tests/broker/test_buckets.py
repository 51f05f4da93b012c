"""Buckets against real servers, used through the official client."""

import pytest

from tests.broker.support import Driver, on_both, refusal
from tests.stack.test_subjects import DEPOT, awaited, checked, effects, mall, orders, planned, said

OBJECTS = {"type": "objectStore"}


def use(server, opener, name, method, *arguments):
    """Calls a method of nats-py's KeyValue or ObjectStore."""

    async def call():
        return await getattr(await getattr(server.jetstream, opener)(name), method)(*arguments)

    return server.wait(call())


@on_both
def test_the_official_client_uses_both_types_and_the_guard_counts_what_is_left(driver, server, name):
    files = f"{name}-files"
    buckets = {name: {"ttl": "24h", "history": 3}, files: OBJECTS}
    driver.up({}, buckets=buckets)
    for key in ("a", "a", "b", "c"):
        use(server, "key_value", name, "put", key, b"value")
        use(server, "object_store", files, "put", key, b"x" * 200_000)
    use(server, "key_value", name, "purge", "c")
    use(server, "object_store", files, "delete", "c")
    assert len(use(server, "key_value", name, "history", "a")) == 2
    assert use(server, "key_value", name, "status").ttl == 86400
    assert use(server, "object_store", files, "get", "a").data == b"x" * 200_000
    assert driver.up({}, buckets=buckets) == {}

    refused = refusal(driver.preview, {})
    assert f"loss refused: {name}: deletes bucket {name}, 2 keys\n" in refused
    assert f"loss refused: {files}: deletes bucket {files}, 2 objects\n" in refused
    driver.up({}, [name, files])
    assert (server.info(f"KV_{name}"), server.info(f"OBJ_{files}")) == (None, None)


@pytest.mark.parametrize(
    ("change", "loss"),
    [
        ({"history": 1}, "lowers history to 1 on bucket {0}, dropping 1 value\n"),
        ({"history": 2, "storage": "memory"}, "replaces bucket {0}, 1 key\n"),
        (OBJECTS, "deletes bucket {0}, 1 key\n"),
    ],
)
def test_a_change_that_drops_values_needs_the_buckets_name(driver, server, name, change, loss):
    driver.up({}, buckets={name: {"history": 2}})
    for value in (b"old", b"new"):
        use(server, "key_value", name, "put", "a", value)
    assert loss.format(name) in refusal(driver.preview, {}, buckets={name: change})
    assert driver.up({}, [name], buckets={name: change})


def test_a_bucket_of_nothing_but_deleted_keys_goes_without_consent(driver, server, name):
    driver.up({}, buckets={name: {}})
    use(server, "key_value", name, "put", "a", b"value")
    use(server, "key_value", name, "delete", "a")
    driver.destroy()
    assert server.info(f"KV_{name}") is None


def test_a_clients_bucket_is_adopted_and_repaired_and_another_owners_is_refused(driver, server, url, name):
    server.wait(server.jetstream.create_key_value(bucket=name))
    use(server, "key_value", name, "put", "a", b"kept")
    buckets = {name: {"maxBytes": "1Mi"}}
    driver.up({}, buckets=buckets, adopt=True)
    server.edit(f"KV_{name}", max_bytes=-1, discard="old")
    assert driver.up({}, buckets=buckets) == {f"KV_{name}": "update"}
    assert [server.config(f"KV_{name}")[key] for key in ("max_bytes", "discard")] == [2**20, "new"]
    assert use(server, "key_value", name, "get", "a").value == b"kept"
    refused = refusal(Driver(url, "other/test").preview, {}, buckets=buckets)
    assert f"the bucket {name} belongs to the Pulumi stack shop/test" in refused


CARTS = mall("{buckets: {carts: {ttl: 24h}}, modules: {orders: {buckets: [carts]}}}")


def test_a_module_gets_a_bucket_of_its_own_stack_or_anothers():
    plan = planned(DEPOT, CARTS, "stacks: {depot: {modules: {pickers: {image: 'app:v1.0.0', buckets: [carts]}}}}")
    assert plan.stacks["mall"].outputs["broker"]["buckets"] == {"carts": {"type": "keyValue", "stream": "KV_carts"}}
    assert plan.stacks["depot"].outputs["modules"]["pickers"]["buckets"] == ["carts"]
    assert ("stack mall", "Bucket KV_carts") in awaited(plan.components, ("stack depot", "Deployment depot/pickers"))


@pytest.mark.parametrize(
    ("patch", "expected"),
    [
        (
            orders("{buckets: [cart]}"),
            "orders.buckets[0]: there is no bucket `cart` on this server. Did you mean `carts`?",
        ),
        (mall("{buckets: {a.b: {}}}"), "is not a bucket's name"),
        (mall("{buckets: {carts: {ttl: 1ms}}}"), "buckets.carts.ttl: this is below NATS' minimum"),
        (mall("{buckets: {carts: {type: objectStore, history: 2}}}"), "an object store has no `history`"),
        (mall("{streams: {KV_carts: {}}}"), "buckets.carts: it is the stream KV_carts, which `streams` has too"),
        (
            "stacks: {twin: {buckets: {carts: {}}}}",
            "twin.buckets.carts: the stack mall has this name on the same server",
        ),
    ],
)
def test_a_mistake_is_one_error_at_its_key(patch, expected):
    [error] = said(checked(CARTS, patch), "error")
    assert expected in error


def test_a_review_speaks_of_buckets():
    assert "creates bucket carts (key-value)" in effects(CARTS)
    assert effects(mall("{buckets: {carts: {ttl: 1h}}}"), base=[CARTS]) == [
        "lowers ttl to 1h on bucket carts, which may drop values"
    ]
