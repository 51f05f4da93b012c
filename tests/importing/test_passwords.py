"""The one detector, on a model-labelled table."""

import re

import pytest

from eventstack.model.passwords import PasswordDetector
from tests.importing.password_forms import HARMLESS, PASSWORDS
from tests.importing.support import deployment, imported, refusal, rendered
from tests.importing.test_secrets import as_started

PASSWORD = "Zt8k9xw2Qm3v"


def test_each_form_is_hidden_whole_and_no_look_alike_is():
    def shown(name, text):
        detector = PasswordDetector()
        if "\n" not in text.strip() and detector.is_password_variable(name, text):
            return ""
        hidden = {at for span in detector.spans(name, text) for at in range(*span)}
        return "".join(character for at, character in enumerate(text) if at not in hidden)

    forms = [(name, re.sub("(?<!ADMIN_)PW", PASSWORD, text)) for name, text in PASSWORDS]
    forms += [(name, text.replace("\n", "\r\n")) for name, text in forms if "\n" in text]
    assert [form for form in forms if any(part in shown(*form) for part in (PASSWORD[:4], PASSWORD[-4:]))] == []
    assert [form for form in HARMLESS if PasswordDetector().holds_password(*form)] == []


def test_a_password_in_a_script_ends_where_its_command_does():
    result = imported(deployment(command=["sh", "-c", "mysql -uroot -phush; redis-cli -a hush2&& true"]))
    assert sorted(result.secrets.values()) == ["hush", "hush2"]


@pytest.mark.parametrize(("program", "args"), [("redis-cli", ["-a", "hush hush", "ping"]), ("mysql", ["-phush", "x"])])
def test_a_program_gives_its_short_option_away(program, args):
    result = imported(deployment(command=[program], args=args))
    objects = rendered(result)
    container = objects["Deployment/web"]["spec"]["template"]["spec"]["containers"][0]
    assert ("hush" in result.text, as_started(objects, container)[1]) == (False, args)
    assert "hush" not in refusal(deployment(livenessProbe={"exec": {"command": [program, *args]}}))
