"""Modules with subjects of their own, as the offline commands plan them."""

import re
from dataclasses import replace

import pytest
import yaml

from eventstack.api.outputs import OutputNode, StackOutputs, read_shape
from eventstack.cli.offline import to_mermaid
from eventstack.model.merge import merge, without_nulls
from eventstack.program.offline import check_text
from eventstack.review.compare import compare
from eventstack.review.explain import review_of
from tests.stack.planning import NATS, Planned, errors, module

BASE = yaml.safe_load("""
defaults:
  broker: {url: "nats://nats.infra.svc:4222"}
stacks:
  mall:
    streams:
      mall: {subjects: [mall.>]}
    modules:
      baskets: {image: "app:v1.0.0", publishes: [mall.baskets.closed]}
      orders:
        image: app:v1.0.0
        consumers:
          orders-baskets: {subjects: [mall.baskets.*]}
""")
DEPOT = """
stacks:
  depot:
    streams: {depot: {subjects: [depot.>], retention: interest}}
    modules:
      parcels: {image: "app:v1.0.0", publishes: [depot.sent], consumers: {parcels: {subjects: [mall.baskets.closed]}}}
  mall: {modules: {orders: {consumers: {orders-parcels: {subjects: [depot.sent]}}}}}
"""


def checked(*patches):
    config = BASE
    for patch in patches:
        config = merge(config, yaml.safe_load(patch))
    sections = {f"eventstack:{key}": value for key, value in without_nulls(config).items()}
    return check_text(yaml.safe_dump({"config": sections}))


def said(result, severity):
    lines = (str(each) for each in result.findings if each.severity == severity)
    return [re.sub(r"^.*?eventstack:(stacks\.)?", "", line) for line in lines]


def planned(*patches):
    result = checked(*patches)
    assert (said(result, "error"), said(result, "warning")) == ([], [])
    return result.plan


def mall(settings):
    return f"stacks: {{mall: {settings}}}"


def orders(settings):
    return mall(f"{{modules: {{orders: {settings}}}}}")


def consumer(settings):
    return orders(f"{{consumers: {{orders-baskets: {settings}}}}}")


def entry(plan, key):
    return next(each for each in plan.resources if each.key == key)


def effects(*patches, base=()):
    preview = replace(compare(checked(*base), checked(*base, *patches)), base="main")
    return [str(effect) for effect in review_of(preview, "platform", "dev").effects]


def test_a_consumer_finds_its_stream_and_takes_every_setting():
    settings = "{ackWait: 1m, deliverSubject: inbox, deliverGroup: orders, extra: {sample_freq: '10'}}"
    inputs = entry(planned(consumer(settings)).stacks["mall"], "Consumer mall/orders-baskets").inputs
    assert inputs["config"] == {
        "filter_subjects": ["mall.baskets.*"],
        "ack_policy": "explicit",
        "ack_wait": "1m",
        "deliver_subject": "inbox",
        "deliver_group": "orders",
        "sample_freq": "10",
    }


def test_a_new_deliver_subject_restarts_the_pods_and_another_setting_does_not():
    def restarts(change):
        found = effects(consumer(change), base=[consumer("{deliverSubject: inbox}")])
        return any(each.startswith("restarts orders") for each in found)

    assert (restarts("{deliverSubject: other}"), restarts("{ackWait: 1m}")) == (True, False)


def test_one_set_of_defaults_serves_many_tenants():
    tenants = """
    defaults:
      streams: {"{stack}": {subjects: ["{stack}.>"]}}
      modules:
        app: {image: "app:v1.0.0", publishes: ["{stack}.made"], consumers: {"{stack}-app": {subjects: ["{stack}.*"]}}}
    stacks: {mall: null, red: {}, blue: {}}
    """
    for name, plan in planned(tenants).stacks.items():
        links = {"subjects": [f"{name}.made"], "streams": [name], "consumers": [f"{name}/{name}-app"]}
        assert plan.outputs["modules"]["app"] == {"version": "v1.0.0", **links}


def test_in_python_a_placeholder_is_refused_instead_of_becoming_a_name():
    [error] = errors({"broker": NATS, "streams": {"{stack}": {}}})
    assert "`{stack}` is not filled in" in error


def awaited(plans, start):
    """The keys of all that ends before `start` begins, in whichever component."""
    entries = {(plan.title, each.key): each for plan in plans for each in plan.resources}
    direct = {(start[0], key) for key in entries[start].after}
    direct |= {key for key, each in entries.items() if set(each.groups) & set(entries[start].after_groups)}
    return direct.union(*(awaited(plans, key) for key in direct))


def test_two_stacks_read_each_other_and_each_publisher_waits_for_the_others_consumer():
    plans = planned(DEPOT).components
    assert ("stack mall", "Consumer depot/orders-parcels") in awaited(
        plans, ("stack depot", "Deployment depot/parcels")
    )
    assert ("stack depot", "Consumer mall/parcels") in awaited(plans, ("stack mall", "Deployment mall/baskets"))
    assert awaited(plans, ("stack mall", "Consumer depot/orders-parcels")) == {("stack depot", "Stream depot")}


def test_a_topic_and_a_brokers_stream_are_found_too_and_the_topics_pods_stay_as_they_are():
    others = """
    stacks: {acme: {modules: {ledger: {image: "app:v1.0.0", publishes: true}}}}
    brokers: {infra: {url: "nats://nats.infra.svc.cluster.local:4222", streams: {audit: {subjects: [audit.*]}}}}
    """
    reading = orders("{publishes: [audit.orders], consumers: {books: {subjects: [acme.ledger]}}}")
    plan = planned(others, reading)
    assert plan.stacks["mall"].outputs["modules"]["orders"]["streams"] == ["acme", "audit", "mall"]
    assert ("stack mall", "Consumer acme/books") in awaited(plan.components, ("stack acme", "Deployment acme/ledger"))
    assert ("broker infra", "Stream audit") in awaited(plan.components, ("stack mall", "Deployment mall/orders"))
    alone = checked(others)
    assert plan.stacks["acme"].manifests == alone.plan.stacks["acme"].manifests
    (warning,) = said(alone, "warning")
    assert "nobody consumes `acme.ledger`, so the interest stream acme drops it at once" in warning
    planned(others, "stacks: {acme: {broker: {stream: {retention: interest}}}}")


def test_someone_elses_stream_is_named_and_never_planned():
    outside = mall("{streams: {erp: {external: true, subjects: [erp.>]}}}")
    plan = planned(outside, orders("{publishes: [erp.orders], consumers: {bills: {stream: billing}}}")).stacks["mall"]
    assert [each.name for each in plan.of("Stream")] == ["mall"]
    assert plan.outputs["modules"]["orders"]["streams"] == ["billing", "erp", "mall"]


def test_tenants_with_logins_of_their_own_may_use_the_same_names():
    twin = {**BASE["stacks"]["mall"], "broker": {"token": {"env": "TWIN"}}}
    assert entry(
        planned(yaml.safe_dump({"stacks": {"twin": twin}})).stacks["twin"], "Consumer mall/orders-baskets"
    ).after


WORK_QUEUE = mall("{streams: {mall: {retention: workqueue}}}")
MISTAKES = {
    "mall.modules.orders.publishes[0]: no stream on this server takes `mal.x`": [orders("{publishes: [mal.x]}")],
    "publishes[0]: only a part of `*.x` is stored, by mall of the stack mall": [orders("{publishes: ['*.x']}")],
    "publishes[1]: 'mall.>.x' is not a valid subject": [orders("{publishes: [mall.a, mall.>.x]}")],
    "publishes[0]: in `mall.a*` a wildcard is part of a word": [orders("{publishes: [mall.a*]}")],
    "publishes: expected a list of subjects, or true, found text": [orders("{publishes: mall.a}")],
    "publishes[0]: `{tenant}` is not filled in": [orders("{publishes: ['mall.{tenant}']}")],
    "orders-baskets.subjects[0]: no stream on this server takes `shop.x`": [consumer("{subjects: [shop.x]}")],
    "subjects[0]: `shop.x` matches none of the subjects of the stream mall": [
        consumer("{subjects: [shop.x], stream: mall}")
    ],
    "orders-baskets: it does not say what to read": [consumer("{subjects: []}")],
    "orders-baskets.subjects: `mall.>` and `mall.baskets.closed` overlap": [
        consumer("{subjects: [mall.>, mall.baskets.closed]}")
    ],
    "subjects: `*.sent` leads to several streams: depot of the stack depot, mall": [
        DEPOT,
        consumer("{subjects: ['*.sent']}"),
    ],
    "orders-parcels.subjects[0]: no stream on this server takes `depot.sent`": [
        DEPOT,
        "stacks: {depot: {broker: {url: 'nats://other'}, modules: {parcels: {consumers: null}}}}",
    ],
    "orders.consumers.orders-baskets: the module `baskets` has a consumer of this name too": [
        mall("{modules: {baskets: {consumers: {orders-baskets: {stream: mall}}}}}")
    ],
    "the stack depot has another consumer of this name on the stream mall": [
        DEPOT,
        orders("{consumers: {parcels: {stream: mall}}}"),
    ],
    "mall.streams.more.subjects: `mall.a` overlaps `mall.>` of the stream mall": [
        mall("{streams: {more: {subjects: [mall.a]}}}")
    ],
    "mall.streams.mall.subjects: `mall.>` overlaps `mall.z` of the stream z, which the broker b has": [
        "brokers: {b: {url: 'nats://nats.infra.svc', streams: {z: {subjects: [mall.z]}}}}"
    ],
    "mall.streams.mall: the broker b has this name": [
        "brokers: {b: {url: 'nats://nats.infra.svc', streams: {mall: {subjects: [z]}}}}"
    ],
    "mall.streams.mall: the modules' topics have a stream of this name": [orders("{publishes: true}")],
    "on a work queue, it cannot share subjects with `parcels` of the stack depot": [DEPOT, WORK_QUEUE],
    "would have more consumers than its `maxConsumers`": [DEPOT, mall("{streams: {mall: {maxConsumers: 1}}}")],
    "orders.consumes: `baskets` publishes subjects of its own, and has no topic": [orders("{consumes: [baskets]}")],
    "orders-baskets.deadLetters: NATS cannot keep the dead letters of a work queue": [
        WORK_QUEUE,
        consumer("{deadLetters: true}"),
    ],
    "deadLetters: with `ackPolicy: none`": [consumer("{deadLetters: true, ackPolicy: none}")],
    "lag: there is no consumer": [mall("{modules: {baskets: {autoscaler: {maxReplicas: 2, lag: 5}}}}")],
    "minReplicas: only `lag` can scale up from 0": [
        orders("{autoscaler: {minReplicas: 0, maxReplicas: 2, metrics: [{}]}}")
    ],
    "lag: KEDA asks NATS' monitoring port": [
        mall("{broker: {url: {env: URL}}}"),
        orders("{autoscaler: {maxReplicas: 2, lag: 5}}"),
    ],
}


@pytest.mark.parametrize("expected", MISTAKES)
def test_a_mistake_is_one_error_at_its_key(expected):
    [error] = said(checked(*MISTAKES[expected]), "error")
    assert expected in error


@pytest.mark.parametrize(("broker", "expected"), [(None, "needs a broker"), ({"url": "kafka://k"}, "no topic")])
def test_a_subject_needs_a_broker_that_stores_it(broker, expected):
    [error] = errors({"broker": broker, "modules": {"a": module(publishes=["a.b"])}})
    assert expected in error


def test_loose_ends_are_warnings_until_someone_takes_them_up():
    typo = consumer("{subjects: [mall.basket.closed]}")
    interest = mall("{streams: {mall: {retention: interest}}}")
    assert sorted(said(checked(typo, interest), "warning"), reverse=True) == [
        "mall.modules.orders.consumers.orders-baskets.subjects[0]: nobody publishes `mall.basket.closed`. "
        "Did you mean `mall.baskets.closed`?",
        "mall.modules.baskets.publishes[0]: nobody consumes `mall.baskets.closed`, so the interest stream mall drops "
        "it at once. Add a consumer, or give the stream `retention: limits`.",
    ]
    planned(typo, interest, DEPOT, mall("{publishes: [mall.basket.closed]}"))


def test_a_consumer_of_a_whole_stream_needs_one_publisher_to_it():
    whole = mall(
        "{streams: {idle: {subjects: [idle.a, idle.b]}}, modules: {orders: {consumers: {all: {stream: idle}}}}}"
    )
    assert ["nobody publishes" in each for each in said(checked(whole), "warning")] == [True]
    planned(whole, orders("{publishes: [idle.b]}"))


def variables(broker, **values):
    reader = module(publishes=["a.made", "a.sold"], consumers={"one": {"stream": "b"}, "two": {"subjects": ["a.*"]}})
    plan = Planned({"broker": broker, "streams": {"a": {"subjects": ["a.>"]}}, "modules": {"app": reader}}, values)
    assert "s3cr" not in str(plan.get("Deployment", "app"))
    return {name: value for name, value in plan.env("app").items() if re.search("NATS|BROKER|TOPIC", name)}


def test_a_program_gets_its_names_and_none_of_formances_variables():
    assert variables(NATS) == {
        "NATS_URL": "nats://nats.infra.svc:4222",
        "NATS_SUBJECTS": "a.made a.sold",
        "NATS_STREAMS": "a b",
        "NATS_CONSUMERS": "b/one a/two",
    }


@pytest.mark.parametrize(
    ("broker", "expected"),
    [
        (
            {"url": "nats://me@a,b", "password": {"env": "X"}},
            {"NATS_URL": "nats://a:4222,nats://b:4222", "NATS_USER": "me", "NATS_PASSWORD": "s3cr/$(t)"},
        ),
        (
            {"url": "nats://a", "token": {"env": "X"}, "tls": {}},
            {"NATS_URL": "tls://a:4222", "NATS_TOKEN": "s3cr/$(t)"},
        ),
        ({"url": {"env": "URL"}}, {"NATS_URL": "nats://me:s3cr%2F@a:4222"}),
        ({"url": "nats://a", "nkey": {"env": "X"}}, {"NATS_NKEY": "/var/run/secrets/eventstack/broker/user.nk"}),
    ],
)
def test_a_program_gets_its_login_from_a_secret(broker, expected):
    assert (
        variables(broker, **{"env X": "s3cr/$(t)", "env URL": "nats://me:s3cr%2F@a?replicas=1"}).items()
        >= expected.items()
    )


def test_dead_letters_share_one_mirror_and_only_where_the_stream_would_drop_the_body():
    two = orders("{consumers: {orders-baskets: {deadLetters: true}, more: {stream: mall, deadLetters: {maxAge: 30d}}}}")
    kept = planned(two).stacks["mall"].outputs
    typed = read_shape(StackOutputs, OutputNode(kept, "the stack"))
    assert typed.broker.consumers["mall/more"].dead_letters.bodies == "mall"
    assert sorted(kept["broker"]["streams"]) == ["mall", "mall_dead-letters_more", "mall_dead-letters_orders-baskets"]
    plan = planned(two, mall("{streams: {mall: {retention: interest}}}")).stacks["mall"]
    assert [each.inputs["config"] for each in plan.of("DeadLetterCopy")] == [
        {"subjects": [], "mirror": {"name": "mall"}, "max_age": "888h"}
    ]
    assert "DeadLetterCopy mall_copy_mall" in entry(plan, "Consumer mall/orders-baskets").after


def scaler(*patches):
    manifests = planned(*patches).manifests
    assert "HorizontalPodAutoscaler" not in [each["kind"] for each in manifests]
    return next((each["spec"] for each in manifests if each["kind"] == "ScaledObject"), None)


LAG = orders("{http: false, autoscaler: {minReplicas: 0, maxReplicas: 9, lag: 100}}")


def test_lag_follows_each_of_the_modules_consumers():
    spec = scaler(LAG, DEPOT)
    assert (spec["minReplicaCount"], spec["maxReplicaCount"]) == (0, 9)
    where = {"natsServerMonitoringEndpoint": "nats.infra.svc:8222", "useHttps": "false", "account": "$G"}
    assert [each["metadata"] for each in spec["triggers"]] == [
        {**where, "stream": stream, "consumer": name, "lagThreshold": "100"}
        for stream, name in (("mall", "orders-baskets"), ("depot", "orders-parcels"))
    ]
    own = scaler(LAG, mall("{broker: {monitoring: {url: 'https://watch:99', account: SHOP}}}"))["triggers"][0]
    assert list(own["metadata"].values())[:3] == ["watch.mall.svc:99", "true", "SHOP"]
    assert scaler(LAG, mall("{disabled: true}")) is None


def test_lag_also_serves_consumes_and_light_mode():
    topics = """
    stacks:
      acme:
        light: true
        workloads: {autoscaler: {maxReplicas: 3, lag: 5}}
        modules: {a: {image: "app:v1.0.0", publishes: true}, b: {image: "app:v1.0.0", consumes: [a]}}
    """
    spec = scaler(topics)
    assert (spec["scaleTargetRef"]["name"], spec["triggers"][0]["metadata"]["consumer"]) == ("acme", "b")


def test_a_review_names_the_readers_of_a_subject_that_is_no_longer_published():
    stopped = "stops publishing mall.baskets.closed (read by mall/orders-baskets, mall/parcels of depot)"
    for change in ("{publishes: [mall.baskets.done]}", "{disabled: true}", "null"):
        assert stopped in effects(mall(f"{{modules: {{baskets: {change}}}}}"), base=[DEPOT])
    moved = "stacks: {mall: {modules: {baskets: null}}, depot: {modules: {parcels: {publishes: [mall.baskets.*]}}}}"
    assert [each for each in effects(moved, base=[DEPOT]) if "publish" in each] == [
        "lets parcels publish mall.baskets.*",
        "stops publishing depot.sent (read by depot/orders-parcels of mall)",
    ]


def test_a_review_tells_of_dead_letters_and_lag():
    assert set(effects(LAG, consumer("{deadLetters: true}"))) >= {
        "keeps the dead letters of consumer mall/orders-baskets (in mall_dead-letters_orders-baskets)",
        "scales orders between 0 and 9 pods (by the lag of orders-baskets)",
    }


def test_the_graph_joins_stacks_at_the_one_box_of_each_stream():
    text = to_mermaid(planned(DEPOT).components)
    names = dict(re.findall(r'(n\d+)\[\(?"(\w+)', text))
    arrows = {
        (names[start], label, names[end]) for start, label, end in re.findall(r'(n\d+) ==>\|"(.*)"\| (n\d+)', text)
    }
    assert arrows >= {("parcels", "depot.sent", "depot"), ("depot", "orders-parcels#58; depot.sent", "orders")}
    assert text.count('[("depot') == 1
