"""Which databases a stack checks and drops. tests/real runs the SQL."""

import pytest

from eventstack.model.opaque import evaluate
from eventstack.model.owner import Owner
from eventstack.stack.rollout.handlers import RunHandler
from eventstack.stack.rollout.run import RunProperties
from tests.program.test_config import planned
from tests.stack.planning import POSTGRES, Planned, check, module


def stack(*, ephemeral=True, postgres=POSTGRES, **database):
    return {"ephemeral": ephemeral, "postgres": postgres, "modules": {"orders": module(database=database)}}


def run_inputs(config):
    return RunProperties.load(evaluate(Planned(config).steps["orders/create-database"].inputs, lambda leaf: leaf.label))


def as_released(inputs):
    """What 0.1.1 stored for an ephemeral stack."""
    variables = [{"name": "MARK", "value": "Made by Eventstack for the stack acme in the namespace acme"}]
    drop = inputs["onDelete"] | {"spec": {"template": {"spec": {"containers": [{"env": variables}]}}}}
    return RunProperties.load(inputs | {"onceFor": run_inputs(stack(ephemeral=False))["onceFor"], "onDelete": drop})


def test_a_shared_database_is_never_dropped_and_may_be_another_stacks():
    assert ["onDelete" in run_inputs(stack(shared=shared)) for shared in (False, True)] == [True, False]
    assert planned(stacks={"a": stack(ephemeral=False), "b": stack(name="a-orders", shared=True)})[1] == []


@pytest.mark.parametrize("before", [stack(ephemeral=False), stack(shared=True)])
def test_the_job_runs_again_for_a_stack_that_comes_to_drop_the_database(before):
    olds = run_inputs(before)
    assert RunHandler().check(olds, run_inputs(stack()))["onceFor"] != olds["onceFor"]


def test_the_job_runs_again_when_shared_goes_and_not_when_it_comes():
    lasting, shared = (run_inputs(stack(ephemeral=False, shared=each)) for each in (False, True))
    assert RunHandler().check(lasting, shared).once_for == lasting.once_for
    assert RunHandler().check(shared, lasting).once_for != shared.once_for


def test_an_upgrade_runs_no_job_but_another_database_does():
    olds = released = as_released(run_inputs(stack()))
    for _ in range(2):
        olds = RunHandler().check(olds, run_inputs(stack()))
        assert olds["onceFor"] == released["onceFor"]
    other = run_inputs(stack(name="other"))
    assert RunHandler().check(olds, other) == other


def test_the_drop_job_that_an_earlier_release_stored_is_not_run(kube_env, namespace, caplog):
    props = as_released(run_inputs(stack())).replace(cluster={}, namespace=namespace, owner=Owner("shop/test"))
    RunHandler().delete(props)
    assert f"the database of `orders` in {namespace} is kept" in caplog.text


def test_without_the_job_an_ephemeral_stack_must_be_told_that_the_database_is_shared():
    def said(**database):
        findings = check(stack(postgres=POSTGRES | {"createDatabase": False}, **database))[1]
        return [sum("database.shared" in each.fix for each in found) for found in (findings.errors, findings.warnings)]

    assert [said(name="shop-orders"), said(), said(name="shop-orders", shared=True)] == [[1, 0], [0, 1], [0, 0]]
