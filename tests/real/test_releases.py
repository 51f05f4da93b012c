"""Bad releases under traffic, each taken back by `eventstack deploy --watch` with nobody at the keyboard."""

import re
import shlex

from tests.broker.support import Nats
from tests.cli.repository import Repository
from tests.real.test_mall import ordering, till_and_books
from tests.support import wait_until


def test_three_bad_releases_go_back_and_a_good_one_behind_a_backlog_stays(project, cluster, cluster_nats, unique):
    name = unique("books")
    stack = till_and_books(cluster_nats.url, "orders")
    stack["streams"]["{stack}"]["retention"] = "limits"
    books = stack["modules"]["books"]
    books |= {"drainSeconds": 0, "env": {"FAULT": "slow"}}
    books["consumers"]["books"] |= {"maxDeliver": 3, "ackWait": "5s"}
    shop = Repository(project({"stacks": {name: stack}}))
    books = shop.project.config["stacks"][name]["modules"]["books"]
    shop.commit()
    shop.project.up()

    def deploy(code, watch, **env):
        books["env"], arguments = env, ("deploy", f"--watch={watch}", "--yes")
        shop.commit()
        if env["FAULT"] == "idles":  # The second run has to judge by how things stood before the first.
            first = shop.project._launch(["eventstack", *arguments], None)
            first.wait_for(lambda result: "Watching it" in result.stdout)
            first.interrupt()
            assert first.wait(check=False).code == 130
        return shop.eventstack(code, *arguments)

    def running():
        variables = cluster.get("deployment", "books", name)["spec"]["template"]["spec"]["containers"][0]["env"]
        return {each["name"]: each.get("value") for each in variables}

    with ordering(cluster, "till", name, 0.25) as (accepted, failures):
        # A crash may be seen by `up` or by the watch, and may use up a message's deliveries first.
        causes = {
            "crashes": "has restarted|pod ready|`pulumi up` failed|has given up on",
            "idles": f"consumer {name}/books is not read",
            "fails": f"consumer {name}/books has given up on",
        }
        for fault, cause in causes.items():
            told = deploy(2, "20s", FAULT=fault)
            assert (bool(re.search(cause, told)), running()["FAULT"]) == (True, "slow"), told
            print(fault, *re.findall(r"The release is unwell.*|Well again \d+ s|.* gave up on .*", told), sep=": ")
            replay = re.search(r"To replay them, run `(.*)`", told)
            assert replay or fault != "fails", told
            if replay:
                shop.eventstack(0, *shlex.split(replay[1])[1:], "--yes")
    assert failures == []

    with Nats(cluster_nats.direct_url) as nats:

        def unhandled():
            noted = nats.api(f"STREAM.INFO.KV_{name}", {"subjects_filter": ">"})["state"]["subjects"]
            return [number for number in accepted if f"$KV.{name}.books.{number}" not in noted]

        wait_until(lambda: not unhandled(), "every accepted order to be handled", 180)
        assert nats.messages(f"{name}_dead-letters_books") == 0
        print(f"{len(accepted)} orders were accepted, and all were handled")
        for _ in range(10_000):  # At 20 orders a second, these take over eight minutes.
            nats.request(f"{name}.orders", b'{"id": -1, "item": "tea"}')
    with ordering(cluster, "till", name, 0.25):
        assert "found nothing wrong" in deploy(0, "22s", FAULT="slow", GREETING="new")
    with Nats(cluster_nats.direct_url) as nats:
        assert (running()["GREETING"], nats.info(f"{name}/books")["num_pending"] > 0) == ("new", True)
