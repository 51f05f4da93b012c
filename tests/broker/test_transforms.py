"""Subject transforms: the preview refuses exactly what the server does."""

import itertools
import json

from eventstack.broker.nats.validation import transform_mistakes
from tests.broker.support import Nats

SOURCES = ("sale.one", "sale.*", "sale.*.*", "sale.>", "sale.*.>")
TOKENS = """word * > $1 $2 $x $0 {{wildcard(1)}} {{Wildcard(2)}} {{WILDCARD(1)}} {{wildcard()}} {{wildcard(1,2)}}
    {{wildcard}} {{wildcard(x)}} {{wildcrad(1)}} {{}} {wildcard(1)} a{{wildcard(3)}} {{partition(3)}}
    {{partition(3,1,2)}} {{partition()}} {{random(3)}} {{random(3,1)}} {{split(1,-)}} {{split(2)}} {{split(1,a,b)}}
    {{left(1,2)}} {{Right(2,1)}} {{splitfromleft(1,2)}} {{SliceFromRight(1,x)}}""".split()  # noqa: SIM905
SPACED = ("", "a b", "{{ wildcard( 1 ) }}", "{{partition(3, 1)}}", "{{split(1, a b)}}")


def test_the_rules_agree_with_the_server(nats_url, unique):
    disagreements, verdicts = [], set()
    with Nats(nats_url) as server:
        for src, token, ending in itertools.product(SOURCES, (*TOKENS, *SPACED), ("", ".>")):
            name, transform = unique("s"), {"src": src, "dest": f"kept.{token}{ending}"}
            config = {"name": name, "storage": "memory", "subject_transform": transform}
            answer = json.loads(server.request(f"$JS.API.STREAM.CREATE.{name}", json.dumps(config).encode()).data)
            server.api(f"STREAM.DELETE.{name}")
            verdicts.add("error" in answer)
            if any(transform_mistakes(transform)) != ("error" in answer):
                disagreements.append((transform, answer.get("error")))
    assert (disagreements, verdicts) == ([], {True, False})
