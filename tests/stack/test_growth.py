"""Five times the modules take at most five times the work, counted in lines of Eventstack that run."""

import json
import sys
from collections import Counter
from pathlib import Path

import pytest

import eventstack
from eventstack.adoption.plan import AdoptionContext
from eventstack.adoption.stack import adopt_stack
from eventstack.cli.offline import to_mermaid
from eventstack.guard import checks
from eventstack.model.handler import RunMemory
from eventstack.model.kubernetes.manifests import ObjectId, identify
from eventstack.model.loss import Loss
from eventstack.model.opaque import with_labels
from eventstack.model.owner import Owner
from eventstack.model.printing import printable_manifest
from eventstack.model.problems import Findings
from eventstack.objects.keeper import with_keeper
from eventstack.program.offline import check_text
from eventstack.review.compare import compare
from eventstack.review.explain import review_of
from eventstack.review.formats import to_json, to_terminal
from eventstack.review.markdown import to_markdown
from tests.stack.planning import NATS, errors, module

SOURCE = str(Path(eventstack.__file__).parent)
FEW, MANY = 12, 60


def checked(count, version="v1.0.0"):
    modules = {}
    for index in range(count):
        own = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": f"own{index}"}}
        modules[f"m{index}"] = module(
            version=version,
            http={"path": f"/m{index}"},
            env={"TOKEN": {"env": "TOKEN"}, "URL": "postgres://app:hunter2hunter2@db/app"},
            configs={"main": {"data": {"version": version}, "mount": True}},
            objects=[own],
            publishes=True,
            dapr={},
            **[
                {"storage": {"data": {"mountPath": "/data", "size": "1Gi"}}},
                {"database": {"migrate": {"shutdown": True}}},
                {"cronJobs": {"tidy": {"schedule": "@daily"}}, "consumes": [f"m{index - 1}"]},
                {
                    "dependsOn": [f"m{index - 1}"],
                    "autoscaler": {"maxReplicas": 3},
                    "resources": {"requests": {"cpu": 1}},
                },
            ][index % 4],
        )
    patches = [{"kind": "Service", "name": name, "patch": {"metadata": {"labels": {"a": "b"}}}} for name in modules]
    postgres = {"url": "postgresql://app@db.data.svc:5432", "password": {"env": "DB"}}
    stack = {"adopt": True, "host": "shop.example.com", "networkPolicies": True, "broker": NATS, "postgres": postgres}
    stacks = {"shop": stack | {"modules": modules, "patches": patches}}
    result = check_text(json.dumps({"config": {"eventstack:stacks": stacks}}, separators=(",", ":")))
    assert [str(error) for error in result.errors] == []
    return result


class Running:
    """Stands for a cluster in which someone else runs all that a plan has."""

    def __init__(self, plan):
        self.objects, self.by_kind = {}, {}
        for each in (with_labels(each) for each in plan.manifests if each["kind"] != "Job"):
            each["metadata"] |= {"annotations": {}, "uid": "uid", "resourceVersion": "1", "generation": 1}
            each["status"] = {}
            if "template" in each.get("spec", ()):
                each["spec"].setdefault("replicas", 1)
            self.objects[identify(each)] = each
            self.by_kind.setdefault(each["kind"], []).append(each)

    def get(self, identity):
        return self.objects.get(identity)

    def select(self, api_version, kind, *arguments, **options):
        return self.by_kind.get(kind, [])

    def path(self, *arguments):
        return "/"

    def resources(self, api_version):
        return {}

    def request(self, *arguments, body):
        return body

    def dry_run(self, manifest, **options):
        pass


def planning(count):
    return lambda: with_keeper(checked(count).plan.stacks["shop"])


def reviewing(count):
    base, head = checked(count), checked(count, "v1.1.0")

    def review():
        found = review_of(compare(base, head), "shop", "prod")
        return to_json(found), to_terminal(found, colour=False), to_markdown(found)

    return review


def rendering(count):
    plan = checked(count).plan
    return lambda: (list(map(printable_manifest, plan.manifests)), to_mermaid(plan.components))


def adopting(count):
    plan = checked(count).plan.stacks["shop"]
    cluster, reports = Running(plan), []
    context = AdoptionContext(lambda: cluster, Owner("shop/prod/StackComponent/shop"), Findings(), repr, reports.append)

    def adopt():
        adopted = adopt_stack(context, plan, cluster.objects[ObjectId("v1", "Namespace", None, "shop")])
        assert (context.findings.errors, len(reports) > count) == ([], True)
        return adopted

    return adopt


def guarding(count):
    def judge_each():
        run = RunMemory(is_preview=True)
        for index in range(count):
            checks.require_consent(run, "StackComponent/shop", [Loss(f"stream{index}", "deletes it", "stream")])

    return judge_each


def lines_run(action):
    counts = Counter()

    def count_line(frame, event, _):
        counts[frame.f_code.co_filename, frame.f_lineno] += 1
        return count_line

    former = sys.gettrace()
    sys.settrace(lambda frame, *_: count_line if frame.f_code.co_filename.startswith(SOURCE) else None)
    try:
        action()
    finally:
        sys.settrace(former)
    return counts


@pytest.mark.parametrize("work", [planning, rendering, reviewing, adopting, guarding])
def test_work_grows_no_faster_than_the_stack(work):
    work(4)()  # This fills the caches.
    few, many = lines_run(work(FEW)), lines_run(work(MANY))
    steep = {place: (few[place], count) for place, count in many.most_common() if count > 12 * max(few[place], 200)}
    assert steep == {}
    assert many.total() <= 5.1 * few.total()


def test_many_entries_wait_for_many_others_through_one():
    entries = adopting(140)().resources
    assert sum(len(entry.after) for entry in entries) <= 5 * len(entries)
    order = {entry.key: index for index, entry in enumerate(entries)}
    assert all(order[key] < order[entry.key] for entry in entries for key in entry.after)


def test_storage_for_a_million_pods_is_refused_at_once():
    cache = module(replicas=1_000_000, storage={"data": {"mountPath": "/data", "size": "1Gi"}})
    [error] = errors({"modules": {"cache": cache}})
    assert error.startswith("modules.cache.replicas: with `storage` each pod has its own claims, so there are at most")
