"""Topics and groups as the offline commands plan and describe them."""

import random
from dataclasses import replace

import pytest
import yaml

from eventstack.api.outputs import OutputNode, StackOutputs, read_shape
from eventstack.broker.kafka.settings import reassignment
from eventstack.model.merge import merge, without_nulls
from eventstack.program.offline import check_text
from eventstack.review.compare import compare
from eventstack.review.explain import review_of
from tests.stack.planning import Planned, module
from tests.stack.test_subjects import entry, said

BASE = yaml.safe_load("""
defaults:
  broker: {url: "kafka://kafka.infra.svc:9092"}
stacks:
  mall:
    topics:
      orders: {partitions: 6, retention: 7d}
    modules:
      baskets: {image: "app:v1.0.0", publishes: [orders]}
      billing: {image: "app:v1.0.0", consumers: {billing: {topics: [orders]}}}
      ledger: {image: "app:v1.0.0", publishes: true}
      hooks: {image: "app:v1.0.0", consumes: [ledger]}
""")


def checked(*patches):
    config = BASE
    for patch in patches:
        config = merge(config, yaml.safe_load(patch))
    return check_text(yaml.safe_dump({"config": {f"eventstack:{k}": v for k, v in without_nulls(config).items()}}))


def mall(settings):
    return f"stacks: {{mall: {settings}}}"


def orders(settings):
    return mall(f"{{topics: {{orders: {settings}}}}}")


def billing(settings):
    return mall(f"{{modules: {{billing: {{consumers: {{billing: {settings}}}}}}}}}")


def depot(group):
    return yaml.safe_dump({"stacks": {"depot": {"modules": {"a": module(consumers={group: {"topics": ["orders"]}})}}}})


def test_the_topic_comes_first_then_the_offsets_and_then_the_pods():
    planned = Planned(BASE["stacks"]["mall"] | BASE["defaults"], name="mall")
    assert planned.warnings == [] and planned.waits_for("ConsumerGroup orders/billing") == {"Topic orders"}
    for name in ("baskets", "billing", "ledger", "hooks"):
        first = {
            "ConsumerGroup orders/billing",
            "ConsumerGroup mall.ledger/mall-hooks",
            "ConfigMap mall/eventstack-kafka",
        }
        assert first <= planned.waits_for(f"Deployment mall/{name}")
    assert planned.env("hooks")["PUBLISHER_QUEUE_GROUP"] == "mall-hooks"
    assert planned.env("baskets")["KAFKA_PUBLISHES"] == "orders"
    outputs = read_shape(StackOutputs, OutputNode(planned.plan.outputs, "mall"))
    assert outputs.broker.groups[outputs.modules["billing"].consumers[0]].name == "billing"
    assert outputs.broker.topics[outputs.modules["baskets"].topics[0]].name == "orders"


def test_an_ordinary_program_gets_plain_variables():
    broker = {"url": "kafka://a,b?saslMechanism=SCRAM-SHA-512", "username": "app", "password": {"env": "P"}}
    broker["tls"] = {"ca": {"file": "ca.pem"}}
    reader = module(publishes=["a", "b"], consumers={"billing.v2": {"topics": ["b", "a"]}})
    planned = Planned({"broker": broker, "topics": {"a": {}, "b": {}}, "modules": {"app": reader}}, {"env P": "hush"})
    assert {key: value for key, value in planned.env("app").items() if key.startswith("KAFKA_")} == {
        "KAFKA_BOOTSTRAP_SERVERS": "a:9092,b:9092",
        "KAFKA_SECURITY_PROTOCOL": "SASL_SSL",
        "KAFKA_SASL_MECHANISM": "SCRAM-SHA-512",
        "KAFKA_SASL_USERNAME": "app",
        "KAFKA_SASL_PASSWORD": "hush",
        "KAFKA_SSL_CA_LOCATION": "/var/run/secrets/eventstack/broker/ca.crt",
        "KAFKA_PUBLISHES": "a,b",
        "KAFKA_TOPICS": "a,b",
        "KAFKA_GROUP_ID": "billing.v2",
        "KAFKA_CONSUMERS": "b/billing.v2,a/billing.v2",
    }
    assert "hush" not in str(planned.pod("app"))


def test_a_publisher_waits_for_a_reader_in_another_stack():
    stacks = checked(depot("parcels")).plan.stacks
    reader = entry(stacks["depot"], "ConsumerGroup orders/parcels")
    assert set(reader.after_groups) == set(entry(stacks["mall"], "Topic orders").groups)
    assert set(reader.groups) <= set(entry(stacks["mall"], "Deployment mall/baskets").after_groups)


def test_a_rename_keeps_the_topic_and_the_group():
    renamed = checked(
        'stacks: {mall: null, shop: {renamedFrom: mall, modules: {books: {image: "app:v1", publishes: true, '
        'renamedFrom: ledger}, calls: {image: "app:v1", consumes: [books], renamedFrom: hooks}}}}'
    )
    assert [each.name for each in renamed.plan.stacks["shop"].of("ConsumerGroup")] == ["mall.ledger/mall-hooks"]


def test_stacks_that_keep_bare_group_names_may_share_them():
    modules = {"ledger": module(publishes=True), "hooks": module(consumes=["ledger"])}
    result = checked(
        "defaults: {broker: {prefixGroups: false}}", yaml.safe_dump({"stacks": {"b": {"modules": modules}}})
    )
    [group] = result.plan.stacks["b"].of("ConsumerGroup")
    assert (said(result, "error"), group.name, group.inputs["isInherited"]) == ([], "b.ledger/hooks", True)


def test_a_disabled_module_keeps_its_group():
    plan = checked(mall("{modules: {billing: {disabled: true}, hooks: {disabled: true}}}")).plan.stacks["mall"]
    stopped = {each.name: each.inputs["module"] for each in plan.of("ConsumerGroup") if each.inputs["isStopped"]}
    assert stopped == {"orders/billing": "billing", "mall.ledger/mall-hooks": "hooks"}


def test_a_url_that_is_a_reference_is_taken_for_kafka():
    result = checked("defaults: {broker: {url: {env: KAFKA_URL}}}")
    assert said(result, "error") == [] and len(result.plan.stacks["mall"].of("Topic")) == 2


@pytest.mark.parametrize(
    ("patch", "expected"),
    [
        (billing("{deadLetters: true}"), "billing.deadLetters: Kafka never learns that a reader has given up"),
        (billing("{maxDeliver: 3}"), "billing.maxDeliver: Kafka has no acknowledgements"),
        (billing("{headersOnly: true}"), "billing.headersOnly: Kafka has no such setting"),
        (billing("{deliverPolicy: last}"), "billing.deliverPolicy: a new group starts at"),
        (billing("{topics: null, subjects: [orders]}"), "Write `topics`"),
        (billing("{topics: [order]}"), "no topic on this cluster is called `order`. Did you mean `orders`?"),
        (mall("{modules: {hooks: {consumes: {from: [ledger], pull: true}}}}"), "consumes.pull: Kafka pushes nothing"),
        (mall("{modules: {baskets: {publishes: [orders, orders.>]}}}"), "Kafka has no wildcards"),
        (mall("{streams: {s: {}}}"), "streams: streams need NATS"),
        (mall("{buckets: {b: {}}}"), "buckets: buckets need NATS"),
        (mall("{topics: {eventstack-owners: {}}}"), "is reserved"),
        (mall("{topics: {mall_ledger: {}}}"), "differ only in `.` and `_`"),
        (mall("{broker: {manage: false}}"), "topics: Eventstack does not connect to this Kafka"),
        (orders("{retention: '0'}"), "Kafka would drop every record at once"),
        (orders("{extra: {retention.ms: 5}}"), "`retention` and `extra` both set `retention.ms`"),
        (orders("{external: true}"), "an external topic is not ours to set `partitions` on"),
        (depot("billing"), "has the group `billing` on the same cluster"),
        ("stacks: {depot: {topics: {orders: {}}}}", "has this topic on the same cluster"),
    ],
)
def test_what_kafka_cannot_do_is_refused_with_the_reason(patch, expected):
    [error] = said(checked(patch), "error")
    assert expected in error


def test_topics_are_refused_on_nats():
    errors = said(checked("defaults: {broker: {url: 'nats://n'}}"), "error")
    assert sum("`topics` are Kafka's" in error for error in errors) == 2


def test_a_login_by_iam_only_sets_variables_and_says_so():
    url = "kafka://msk:9098?tls=true&saslEnabled=true&saslMechanism=OAUTHBEARER"
    planned = Planned({"broker": {"url": url}, "modules": {"ledger": module(publishes=True)}})
    assert not planned.plan.of("Topic") and "makes no topic and no offsets" in planned.warnings[0]


@pytest.mark.parametrize(
    ("patch", "expected"),
    [
        (orders("{retention: 30d}"), "changes topic orders: retention 7d → 30d"),
        (orders("{retention: 36h}"), "lowers retention to 36h on topic orders, which may drop records"),
        (orders("{retention: null}"), "applies the cluster's default retention on topic orders"),
        (orders("{partitions: 8, retention: 1d}"), "stops the pods of billing while topic orders gets its new"),
        (orders("{partitions: 2}"), "replaces topic orders, with any records that it holds"),
        (mall("{modules: {billing: null}}"), "deletes group orders/billing, with any records that it has yet to read"),
        (
            billing("{topics: [orders, mall.ledger]}"),
            "stops the pods of the group billing while it gets its new offsets",
        ),
    ],
)
def test_a_review_words_each_change(patch, expected):
    preview = replace(compare(checked(), checked(patch)), base="main")
    assert expected in "\n".join(map(str, review_of(preview, "platform", "dev").effects))


def test_a_reassignment_keeps_leaders_and_spreads_over_racks():
    rng = random.Random(1)
    for _ in range(300):
        racks = {node: rng.choice("abc") for node in range(rng.randint(1, 6))}
        count, before = rng.randint(1, len(racks)), [rng.sample(list(racks), 1) for _ in range(4)]
        for number, nodes in reassignment(before, count, racks).items():
            assert len(set(nodes)) == count and nodes[0] == before[number][0]
            assert len({racks[node] for node in nodes}) == min(count, len(set(racks.values())))
