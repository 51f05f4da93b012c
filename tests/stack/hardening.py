"""Values in which Eventstack differs from both operators on purpose, and the comparison with such a value."""

import re

from eventstack.stack.database.postgres import CREATE_SQL

POD_SECURITY = {
    "runAsNonRoot": True,
    "runAsUser": 65532,
    "runAsGroup": 65532,
    "fsGroup": 65532,
    "seccompProfile/type": "RuntimeDefault",
}
CREATE_DATABASE = {
    "MARK": re.compile(r"Made by Eventstack for (<owner>|\S+/StackComponent/[-\w]+)"),
    "USE": "lasting",
    "PGCONNECT_TIMEOUT": "15",
    "SQL": CREATE_SQL,
}
CREATE_DATABASE_ARGS = [
    "sh",
    "-c",
    'printf %s "$SQL" | psql -X -w -v ON_ERROR_STOP=1 -v name="$POSTGRES_DATABASE" -v mark="$MARK" '
    '-v use="$USE" -d "$MAINTENANCE_URI"',
]


def is_pinned(value, pin, **names):
    """A pin is a value, a set of alternatives, or a pattern for random text. `<stack>` stands for `names["stack"]`."""
    if isinstance(pin, set):
        return any(is_pinned(value, each, **names) for each in pin)
    if isinstance(pin, re.Pattern):
        return isinstance(value, str) and bool(pin.fullmatch(value))
    if isinstance(pin, str):
        pin = re.sub(r"<(\w+)>", lambda found: names[found[1]], pin)
    return type(value) is type(pin) and value == pin


def _first_container(pod):
    return pod["containers"][0]


def _add_variable(pod, name):
    _first_container(pod).setdefault("env", []).append({"name": name, "value": "1"})


# Each changes a pod's spec in a way that no comparison may let through.
WEAKENINGS = {
    "privileged": lambda pod: _first_container(pod)["securityContext"].update(privileged=True),
    "root pod": lambda pod: pod["securityContext"].update(runAsUser=0),
    "root container": lambda pod: _first_container(pod)["securityContext"].update(runAsUser=0),
    "stray variable": lambda pod: _add_variable(pod, "STRAY"),
    "stray PostgreSQL variable": lambda pod: _add_variable(pod, "POSTGRES_STRAY"),
}
