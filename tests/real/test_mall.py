"""The mall example on real pods, which know only their variables."""

import contextlib
import itertools
import json
import threading

import httpx

from sandbox.real import images
from tests.broker.support import Nats
from tests.examples.example import example_project, read
from tests.roles.accounts import account
from tests.support import real, wait_until

OLD, NEW = images.SHOP_VERSIONS


def test_orders_pass_through_five_services_during_an_upgrade_and_poison_is_kept(project, cluster, cluster_nats, unique):
    name, stack = unique("mall"), read("mall", "Pulumi.dev.yaml")["config"]["eventstack:stacks"]["mall"]
    stack["broker"] = {"url": cluster_nats.url}
    mall = example_project(project, "mall", {"eventstack:stacks": {name: stack}}, env=account(cluster, "deployer").env)
    assert mall.up().warnings == []
    accepted, failures, done = [], [], threading.Event()

    def keep_ordering(baskets):
        for number in itertools.takewhile(lambda _: not done.wait(0.2), itertools.count()):
            try:
                baskets.post("/orders", json={"id": number, "item": "tea"}).raise_for_status()
                accepted.append(number)
            except httpx.HTTPError as error:
                failures.append(repr(error))

    def has_only_new_pods():
        return all(pod["spec"]["containers"][0]["image"].endswith(NEW) for pod in cluster.items("pods", name))

    with contextlib.closing(cluster.http("baskets", name)) as baskets:
        real.wait_for_health(baskets)
        customer = threading.Thread(target=keep_ordering, args=[baskets])
        customer.start()
        try:
            for module in mall.config["eventstack:stacks"][name]["modules"].values():
                module["version"] = NEW
            mall.up()
            wait_until(has_only_new_pods, "the old pods to end")
        finally:
            done.set()
            customer.join()
    assert failures == []
    assert len(accepted) > 10

    broker = mall.outputs()["stacks"][name]["broker"]
    consumers, bucket = broker["consumers"], f"{name}-progress"
    assert len(consumers) == 10
    expected = {f"$KV.{bucket}.{each['name']}.{number}" for each in consumers.values() for number in accepted}
    with Nats(cluster_nats.direct_url) as nats:

        def noted():
            return nats.api(f"STREAM.INFO.{broker['buckets'][bucket]['stream']}", {"subjects_filter": ">"})["state"]

        wait_until(lambda: expected <= noted()["subjects"].keys(), "every consumer to note every order", 120)
        for subject, consumer in (
            ("events.baskets.checked-out", f"{name}/orders-baskets"),
            ("tasks.charge", f"{name}-tasks/payments-charges"),
        ):
            where = consumers[consumer]["deadLetters"]
            nats.request(f"{name}.{subject}", b"poison")
            wait_until(lambda where=where: nats.messages(where["stream"]) == 1, "the dead letter")
            assert nats.stored(where["bodies"], json.loads(nats.stored(where["stream"], 1))["stream_seq"]) == b"poison"
    mall.destroy(env={"EVENTSTACK_ALLOW_LOSS": ",".join([*broker["streams"], bucket])})
