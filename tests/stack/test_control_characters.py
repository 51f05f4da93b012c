"""Text that Pulumi's provider would change or fail on. tests/adoption/test_generated.py deploys some."""

import json

from eventstack.model.opaque import evaluate
from eventstack.stack.control_characters import with_controls_encoded
from tests.adoption.seen import differences, seen
from tests.importing.support import deployment, manifest, variables
from tests.stack.planning import check

FILES = manifest("ConfigMap", "files", data={"odd": "a\x85b", "plain": "c"})
MOUNTED = {
    "pod": {"volumes": [{"name": "v", "configMap": {"name": "files"}}]},
    "volumeMounts": [{"name": "v", "mountPath": "/v"}],
}


def encoded(*objects):
    plan, findings = check({"objects": list(objects)})
    manifests = evaluate(with_controls_encoded(plan, findings).manifests, lambda _: "")
    return manifests, [error.cause for error in findings.errors]


def test_variables_arguments_and_files_arrive_as_written():
    objects = [FILES, deployment(env=variables(A="$$\x7f", B="$(A)\x85$(C)"), args=["--end=\x9b$"], **MOUNTED)]
    manifests, errors = encoded(*objects)
    assert (errors, differences(seen(objects), seen(manifests))) == ([], {})
    assert json.dumps(manifests, ensure_ascii=False).isprintable()


def test_any_other_place_is_refused():
    reader = deployment(envFrom=[{"configMapRef": {"name": "files"}}], workingDir="/\x7f", **MOUNTED)
    assert encoded(FILES, reader)[1] == [
        "`data.odd` of ConfigMap acme/files has the character U+0085, which Pulumi cannot send",
        "`spec.template.spec.containers[0].workingDir` of Deployment acme/web has the character U+007F, "
        "which Pulumi cannot send",
    ]
