"""The mall example on real pods, which know only their variables."""

import contextlib
import itertools
import json
import re
import threading

import httpx

from sandbox.real import images
from tests.broker.support import Nats
from tests.examples.example import example_project, read
from tests.roles.accounts import account
from tests.support import real, wait_until

OLD, NEW = images.SHOP_VERSIONS


def replay_reaches_its_consumer_alone(mall, nats, name):
    def deliveries():
        infos = {each: nats.info(f"{name}/{each}") for each in nats.consumers(name) if each != "orders-baskets"}
        return {each: info["delivered"]["consumer_seq"] + info["num_pending"] for each, info in infos.items()}

    before, records = deliveries(), f"{name}_dead-letters_orders-baskets"
    assert "will read 1 message again" in mall.run("eventstack", "replay", f"{name}/orders-baskets", "--yes").stdout
    # Its pod terminates it once more, which shows that it got there.
    wait_until(lambda: nats.info(records)["state"]["last_seq"] == 2, "the second dead letter")
    assert (nats.messages(records), deliveries(), before["witness"]) == (1, before, 1)
    nats.delete(f"{name}/witness")
    assert not mall.preview().changes


def status_tells_each_cause(mall, cluster, nats, name, previewer):
    """The module `notices` starts to crash, so nobody reads its consumers."""
    pod = {"spec": {"containers": [{"name": "notices", "args": ["migrate"]}]}}
    broken = {"spec": {"strategy": {"type": "Recreate", "rollingUpdate": None}, "template": pod}}
    cluster.kubectl("patch", "deployment/notices", "--patch", json.dumps(broken), namespace=name)

    def most_restarts():
        statuses = (each for pod in cluster.items("pods", name) for each in pod["status"].get("containerStatuses", ()))
        return max(each["restartCount"] for each in statuses)

    wait_until(lambda: most_restarts() >= 1, "the first crash")
    nats.request(f"{name}.events.parcels.sent", b'{"id": 1000, "item": "tea"}')
    wait_until(lambda: most_restarts() >= 2, "the crash loop")
    ended = mall.run("eventstack", "status", "--max-lag=3s", env=previewer, check=False)
    paragraphs = (each.partition("\n") for each in ended.stdout.split("\n\n") if each.startswith("problem: "))
    told = {thing: text for title, _, text in paragraphs for thing in re.findall(r"/([\w-]+)", title)}
    assert ended.code == 2
    assert told.keys() == {"notices", "notices-orders", "notices-parcels", "orders-baskets", "payments-charges"}
    assert "and last ended with code 1" in told["notices"]
    assert "POSTGRES_URI is not set" in told["notices"]
    unread = nats.info(f"{name}/notices-parcels")
    waiting = unread["num_pending"] + unread["num_ack_pending"]
    assert waiting >= 2
    assert f"nobody reads it: {waiting} messages waiting" in told["notices-parcels"]
    assert "the module notices" in told["notices-parcels"]
    assert "was terminated by its reader" in told["orders-baskets"]


def till_and_books(url, subject, stream="{stack}"):
    """No other path leads from `till` to `books`, so the bucket lacks exactly the orders that were lost."""
    relay, subject = {"image": "eventstack.local/shop", "version": OLD, "args": ["relay"]}, f"{{stack}}.{subject}"
    return {
        "broker": {"url": url},
        "streams": {stream: {"subjects": [subject], "retention": "interest"}},
        "buckets": {"{stack}": {}},
        "modules": {
            "till": relay | {"publishes": [subject]},
            "books": relay | {"buckets": ["{stack}"], "consumers": {"books": {"subjects": [subject]}}},
        },
    }


@contextlib.contextmanager
def ordering(cluster, service, namespace, pause):
    """Gives the numbers of the accepted orders, and the failures."""
    accepted, failures, done = [], [], threading.Event()

    def keep_ordering(client):
        for number in itertools.takewhile(lambda _: not done.wait(pause), itertools.count()):
            try:
                client.post("/orders", json={"id": number, "item": "tea"}).raise_for_status()
                accepted.append(number)
            except httpx.HTTPError as error:
                failures.append(repr(error))

    with contextlib.closing(cluster.http(service, namespace)) as client:
        real.wait_for_health(client)
        customer = threading.Thread(target=keep_ordering, args=[client])
        customer.start()
        try:
            yield accepted, failures
        finally:
            done.set()
            customer.join()


def a_subject_changes_and_no_event_is_lost(mall, cluster, cluster_nats, name):
    """It changes, changes back, and moves to another stream, each in one `up` under traffic."""
    stacks = mall.config["eventstack:stacks"]
    with Nats(cluster_nats.direct_url) as nats:
        with ordering(cluster, "till", name, 0.05) as (accepted, failures):
            for subject, stream in (("v2", name), ("v1", name), ("v1", f"{name}-new")):
                stacks[name], before = till_and_books(cluster_nats.url, subject, stream), len(accepted)
                assert mall.up(preview=subject == "v2").warnings == []
                assert nats.config(stream)["subjects"] == [nats.config(f"{stream}/books")["filter_subject"]]
                assert (nats.config(stream)["subjects"], len(accepted) > before + 10) == ([f"{name}.{subject}"], True)
        assert (failures, nats.info(name)) == ([], None)

        def lost():
            noted = nats.api(f"STREAM.INFO.KV_{name}", {"subjects_filter": ">"})["state"]["subjects"]
            return [number for number in accepted if f"$KV.{name}.books.{number}" not in noted]

        wait_until(lambda: not nats.messages(f"{name}-new"), "the last order to be read", 120)
        assert lost() == []
        print(f"{len(accepted)} orders were accepted, and none was lost")


def test_orders_pass_through_five_services_during_an_upgrade_and_poison_is_kept(project, cluster, cluster_nats, unique):
    name, stack = unique("mall"), read("mall", "Pulumi.dev.yaml")["config"]["eventstack:stacks"]["mall"]
    stack["broker"] = {"url": cluster_nats.url}
    till = unique("till")
    stacks = {name: stack, till: till_and_books(cluster_nats.url, "v1")}
    mall = example_project(project, "mall", {"eventstack:stacks": stacks}, env=account(cluster, "deployer").env)
    assert mall.up().warnings == []
    a_subject_changes_and_no_event_is_lost(mall, cluster, cluster_nats, till)

    def has_only_new_pods():
        return all(pod["spec"]["containers"][0]["image"].endswith(NEW) for pod in cluster.items("pods", name))

    with ordering(cluster, "baskets", name, 0.2) as (accepted, failures):
        for module in mall.config["eventstack:stacks"][name]["modules"].values():
            module["version"] = NEW
        mall.up()
        wait_until(has_only_new_pods, "the old pods to end")
    assert failures == []
    assert len(accepted) > 10

    broker = mall.outputs()["stacks"][name]["broker"]
    consumers, bucket = broker["consumers"], f"{name}-progress"
    assert len(consumers) == 10
    previewer = account(cluster, "previewer").env
    expected = {f"$KV.{bucket}.{each['name']}.{number}" for each in consumers.values() for number in accepted}
    with Nats(cluster_nats.direct_url) as nats:

        def noted():
            return nats.api(f"STREAM.INFO.{broker['buckets'][bucket]['stream']}", {"subjects_filter": ">"})["state"]

        wait_until(lambda: expected <= noted()["subjects"].keys(), "every consumer to note every order", 120)

        def is_quiet():
            """What an old pod left unacknowledged comes again, and passes through the later services once more."""
            return not any(info["num_pending"] + info["num_ack_pending"] for info in map(nats.info, consumers))

        wait_until(lambda: is_quiet() and is_quiet(), "the last redelivery", 120)
        assert mall.run("eventstack", "status", env=previewer).stdout.startswith("test: all is well")
        nats.add(f"{name}/witness", filter_subject=f"{name}.events.baskets.checked-out", deliver_policy="new")
        for subject, consumer in (
            ("events.baskets.checked-out", f"{name}/orders-baskets"),
            ("tasks.charge", f"{name}-tasks/payments-charges"),
        ):
            where = consumers[consumer]["deadLetters"]
            nats.request(f"{name}.{subject}", b"poison")
            wait_until(lambda where=where: nats.messages(where["stream"]) == 1, "the dead letter")
            assert nats.stored(where["bodies"], json.loads(nats.stored(where["stream"], 1))["stream_seq"]) == b"poison"
        replay_reaches_its_consumer_alone(mall, nats, name)
        status_tells_each_cause(mall, cluster, nats, name, previewer)
    mall.destroy(env={"EVENTSTACK_ALLOW_LOSS": ",".join([*broker["streams"], bucket, f"{till}:bucket:{till}"])})
