"""Each former owner is told by its marks, and is recorded in the form that earlier releases wrote and read."""

import json

import pytest

from eventstack.adoption.owners import former_owner_of, name_recorded_owners, parse_owner, record_of
from eventstack.adoption.owners.nack import Nack
from eventstack.model.adoption import ADOPTED_FROM, UNKNOWN_OWNER, OwnerRecord, TakeoverReport
from eventstack.model.diagnostics import STRUCTURED_VARIABLE, read_record
from eventstack.model.differences import FieldChange, Hidden

HELM = {"meta.helm.sh/release-name": "shop"}
FLUX = {"helm.toolkit.fluxcd.io/name": "shop", "helm.toolkit.fluxcd.io/namespace": "flux"}
OWNERS = [
    {"apiVersion": "v1", "kind": "Secret", "name": "bystander"},
    {"apiVersion": "formance.com/v1beta1", "kind": "Ledger", "name": "acme", "controller": True},
]


@pytest.mark.parametrize(
    ("metadata", "words", "record", "way_to_stop"),
    [
        ({"annotations": HELM}, "the Helm release shop", '{"sort":"helm","name":"shop","namespace":"a"}', None),
        (
            {"annotations": {"argocd.argoproj.io/tracking-id": "shop:/Service:a/b"}},
            "the Argo CD application shop",
            '{"sort":"argocd","name":"shop"}',
            "argocd app set shop",
        ),
        (
            {"labels": FLUX, "annotations": HELM},
            "Flux's HelmRelease flux/shop",
            '{"sort":"flux","name":"shop","namespace":"flux","kind":"HelmRelease"}',
            "flux suspend helmrelease shop --namespace flux",
        ),
        (
            {"ownerReferences": OWNERS, "annotations": HELM},
            "the Ledger `acme` (formance.com/v1beta1)",
            '{"sort":"operator","name":"acme","namespace":"a","kind":"Ledger","api_version":"formance.com/v1beta1"}',
            "pause its operator",
        ),
        (
            {"ownerReferences": OWNERS, "annotations": {"dapr.io/app-id": "orders"}},
            "the Dapr operator",
            '{"sort":"dapr"}',
            "serviceReconciler.enabled=false",
        ),
        ({"managedFields": [{"manager": "kubectl-create"}]}, "kubectl", '{"sort":"kubectl"}', None),
        (
            {"managedFields": [{"manager": "kubectl", "subresource": "scale"}, {"manager": "Terraform"}]},
            "Terraform",
            '{"sort":"other","name":"Terraform"}',
            None,
        ),
        ({"managedFields": [{"manager": "kube-controller-manager"}]}, "whoever made it", UNKNOWN_OWNER.text, None),
    ],
)
def test_a_former_owner_is_told_by_its_marks(metadata, words, record, way_to_stop):
    found = former_owner_of({"kind": "Service", "metadata": {"namespace": "a", **metadata}})
    assert (str(found), found.record, parse_owner(record)) == (words, record, found)
    assert way_to_stop in found.how_to_stop if way_to_stop else found.how_to_stop is None


def test_a_handler_stores_nacks_record_without_its_description():
    metadata = {"name": "events", "namespace": "shop"}
    former = Nack.from_object({"apiVersion": "jetstream.nats.io/v1beta2", "kind": "Stream", "metadata": metadata})
    passed = OwnerRecord.parse(OwnerRecord(former.record, str(former)).as_input())
    assert str(passed) == "NACK's Stream shop/events"
    assert passed.text == (
        '{"sort":"nack","name":"events","namespace":"shop","kind":"Stream","api_version":"jetstream.nats.io/v1beta2"}'
    )
    assert name_recorded_owners([passed.text, passed.text.replace("events", "other")]) == "NACK"


@pytest.mark.parametrize("edited", ["", "yes", "[1]", "7", '{"sort":"kapp"}', '{"sort":"helm","size":1}'])
def test_an_edited_record_names_no_owner(edited):
    assert str(parse_owner(edited)) == "whoever made it"
    assert record_of({"metadata": {"annotations": {ADOPTED_FROM: edited}}}) is None


def test_a_report_reaches_a_review_as_data_whatever_its_text(monkeypatch):
    fields = [
        FieldChange((".data", '["a: b"]'), Hidden("[secret]", "hunter2"), "one\n- two"),
        FieldChange((".n",), 0, None),
    ]
    report = TakeoverReport("ConfigMap a/b", "kubectl", [("stops: all", True)], fields)
    printed = report.as_message()
    monkeypatch.setenv(STRUCTURED_VARIABLE, "1")

    record = read_record(report.as_message())

    assert printed.splitlines() == [
        "takes over ConfigMap a/b from kubectl",
        "  ! stops: all",
        '  - data["a: b"]: [secret]',
        '  + data["a: b"]: "one\\n- two"',
        "  - n: 0",
    ]
    assert (record.subject, str(TakeoverReport.from_data(record.data))) == ("takeover", printed)
    assert "hunter2" not in json.dumps(record.data)
