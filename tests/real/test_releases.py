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
        books["env"] = env
        shop.commit()
        return shop.eventstack(code, "deploy", f"--watch={watch}", "--yes")

    def running():
        variables = cluster.get("deployment", "books", name)["spec"]["template"]["spec"]["containers"][0]["env"]
        return {each["name"]: each.get("value") for each in variables}

    with Nats(cluster_nats.direct_url) as nats:
        with ordering(cluster, "till", name, 0.25) as (accepted, failures):
            # A crash may be seen by `up` or by the watch, and may use up a message's deliveries first.
            causes = {
                "crashes": "restart|pod ready|`pulumi up` failed|has given up on",
                "idles": f"consumer {name}/books is not read",
                "fails": f"consumer {name}/books has given up on",
            }
            for fault, cause in causes.items():
                told = deploy(2, "20s", FAULT=fault)
                assert re.search(cause, told), told
                assert running()["FAULT"] == "slow"
                print(fault, *re.findall(r"The release is unwell.*|Well again \d+ s", told), sep=": ")
                replay = re.search(r"To replay them, run `(.*)`", told)
                assert replay or fault != "fails", told
                if replay:
                    shop.eventstack(0, *shlex.split(replay[1])[1:], "--yes")
        assert failures == []

        def unhandled():
            noted = nats.api(f"STREAM.INFO.KV_{name}", {"subjects_filter": ">"})["state"]["subjects"]
            return [number for number in accepted if f"$KV.{name}.books.{number}" not in noted]

        wait_until(lambda: not unhandled(), "every accepted order to be handled", 180)
        assert nats.messages(f"{name}_dead-letters_books") == 0
        print(f"{len(accepted)} orders were accepted, and all were handled")

        # At 20 orders a second, this takes over ten minutes.
        for _ in range(15_000):
            nats.request(f"{name}.orders", b'{"id": -1, "item": "tea"}')
        with ordering(cluster, "till", name, 0.25):
            assert "found nothing wrong" in deploy(0, "22s", FAULT="slow", GREETING="new")
        assert (running()["GREETING"], nats.info(f"{name}/books")["num_pending"] > 0) == ("new", True)
