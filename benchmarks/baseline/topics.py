"""A plain admin script: `topics.py URL up|preview NAME...` creates the missing topics, or fails if any differs."""

import sys

from kafka.admin import ConfigResource, KafkaAdminClient

SETTINGS = {"retention.ms": "86400000"}

url, action, *names = sys.argv[1:]
admin = KafkaAdminClient(bootstrap_servers=url.removeprefix("kafka://"))
if action == "up":
    missing = set(names) - set(admin.list_topics())
    admin.create_topics({name: {"num_partitions": 1, "configs": SETTINGS} for name in missing})
else:
    assert [len(topic["partitions"]) for topic in admin.describe_topics(names)] == [1] * len(names)
    live = admin.describe_configs([ConfigResource("TOPIC", name) for name in names])["topic"]
    assert all(live[name][key]["value"] == value for name in names for key, value in SETTINGS.items())
admin.close()
