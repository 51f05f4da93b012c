"""Keeps what a chart makes up at each render, such as a password or a certificate, as it was deployed.

The chart is rendered several times. A part of a text that differs between those samples is a *slot*. Each slot gets
the value that stands in its place in the deployed text, and the rest of the text follows the chart and its values.
"""

import base64
import binascii
import difflib
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypeVar

Key = TypeVar("Key")
Span = tuple[int, int]

_CERTIFICATE = r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----"
_PRIVATE_KEY = r"-----BEGIN [A-Z ]*KEY-----[^-]+-----END [A-Z ]*KEY-----"
_BCRYPT = r"\$2[aby]\$\d\d\$[./A-Za-z0-9]{53}"
_TIME = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::[\d.]+)?(?: ?[-+][\d:]{4,5}|Z)?(?: [-+\w]+ m=[-+][\d.]+)?)?"
_ENCODED_PEM = r"LS0tLS1CRUdJT[A-Za-z0-9+/]+=*"
_FORMS = (_CERTIFICATE, _PRIVATE_KEY, _ENCODED_PEM, _BCRYPT, _TIME)
"""A text of one of these forms is one slot, however much of it two samples share."""
_TOKEN = re.compile("|".join((*_FORMS, "[A-Za-z0-9]+", ".")), re.DOTALL)
_LINE = re.compile(f"(?:{_CERTIFICATE}|{_PRIVATE_KEY}|.)+|\n")
_BASE64 = re.compile(r"[A-Za-z0-9+/]{8,}={0,2}")
_WORD = re.compile("[A-Za-z0-9]")
_BEYOND_CHANCE = 4
"""Random texts do not share this many characters."""
_CONTEXT = 120


@dataclass(frozen=True)
class Varying:
    samples: Sequence[str]
    """The first one is the text that is deployed, once its slots are filled."""
    deployed: str | None = None

    @property
    def slots(self) -> list[str]:
        return [self.samples[0][start:end] for start, end in _spans(self.samples)]

    @property
    def credentials(self) -> list[str]:
        """A certificate is public, and so is a time."""
        return [slot for slot in self.slots if _form_of(slot) not in (_CERTIFICATE, _ENCODED_PEM, _TIME)]

    def fits(self, other: str) -> bool:
        """Tells whether another text has all that is not made up in this one, short of what borders on a slot."""
        margin, fresh = _BEYOND_CHANCE - 1, self.samples[0]
        wide = [(max(start - margin, 0), end + margin) for start, end in _spans(self.samples)]
        return all(fresh[start:end] in other for start, end in _outside((0, len(fresh)), wide))


def keep_generated(texts: Mapping[Key, Varying], passwords: Iterable[str] = ()) -> dict[Key, str]:
    """A slot that was never deployed keeps its new value. A bcrypt hash may be one of the `passwords`."""
    known = {each: each for each in _certificates_to_renew(list(texts.values()))}
    candidates = [*(slot for each in texts.values() for slot in each.slots if not _form_of(slot)), *passwords]

    def order(key: Key) -> tuple[bool, bool, int]:
        """A value that stands alone is the surest to be found, and then tells the texts that embed it."""
        first = texts[key].samples[0]
        return bool(re.search(_BCRYPT, first)), texts[key].deployed is None, len(first)

    return {key: _kept(texts[key], known, candidates) for key in sorted(texts, key=order)}


def with_placeholders(samples: Sequence[str]) -> str:
    """Gives a text that is the same in every run, so that two offline plans can be compared."""
    return _filled(samples[0], dict.fromkeys(_spans(samples), "generated"))


def decoded_parts(text: str) -> Iterator[tuple[Span, str]]:
    """Yields each part of a text that is base64 of another text."""
    for found in _BASE64.finditer(text):
        with suppress(binascii.Error, UnicodeDecodeError):
            yield found.span(), base64.b64decode(found[0]).decode()


def _kept(text: Varying, known: dict[str, str], passwords: Sequence[str]) -> str:
    fresh, spans = text.samples[0], _spans(text.samples)
    filling = _known_parts(fresh, spans, known)
    slots = [
        part
        for span in spans
        for part in _outside(span, filling)
        if part == span or not all(fresh[slice(*part)] in each for each in text.samples)
    ]
    found = _find_deployed(text.samples, slots, spans, text.deployed) if text.deployed else {}
    for slot in slots:
        value = fresh[slice(*slot)]
        filling[slot] = found.get(slot, value)
        if re.fullmatch(_BCRYPT, value):
            filling[slot] = _fitting_hash(value, filling[slot], known, passwords)
        if slot in found and len(value) >= _BEYOND_CHANCE:
            known[value] = filling[slot]
    return _filled(fresh, filling)


def _known_parts(fresh: str, spans: Sequence[Span], known: Mapping[str, str]) -> dict[Span, str]:
    """Finds the values that another text has settled, also inside base64."""
    longest_first = sorted(known, key=len, reverse=True)
    parts = [(each.span(), known[value]) for value in longest_first for each in re.finditer(re.escape(value), fresh)]
    for span, decoded in decoded_parts(fresh):
        if inside := [re.escape(value) for value in longest_first if value in decoded]:
            settled = re.sub("|".join(inside), lambda each: known[each[0]], decoded)
            parts.append((span, base64.b64encode(settled.encode(errors="surrogateescape")).decode()))
    filling: dict[Span, str] = {}
    for span, value in parts:
        if _overlaps(span, spans) and not _overlaps(span, filling):
            filling[span] = value
    return filling


def _spans(samples: Sequence[str]) -> list[Span]:
    """Returns where the first sample differs from any other, with the punctuation that belongs to such a part."""
    fresh, merged = samples[0], list[Span]()
    for start, end in sorted(span for other in samples[1:] for span in _differences(fresh, other)):
        last = merged[-1] if merged else None
        is_apart = last and (_form_of(fresh[start:end]) or _form_of(fresh[slice(*last)])) and start >= last[1]
        if last and not is_apart and re.fullmatch(".{0,3}", fresh[last[1] : start]):
            merged[-1] = last[0], max(last[1], end)
        else:
            merged.append((start, end))
    if len(merged) == 1 and not _form_of(fresh[slice(*merged[0])]):
        rest = fresh[: merged[0][0]] + fresh[merged[0][1] :]
        if len(rest) < _BEYOND_CHANCE and not _WORD.search(rest):
            return [(0, len(fresh))]
    return [(start, end) for start, end in merged if start < end]


def _differences(fresh: str, other: str) -> Iterator[Span]:
    if sorted(_TOKEN.findall(fresh)) == sorted(_TOKEN.findall(other)):
        return  # Only the order differs, as that of Helm's `keys` does.
    ours, theirs = _LINE.findall(fresh), _LINE.findall(other)
    position = 0
    for line, their_line in zip(ours, theirs, strict=True) if len(ours) == len(theirs) else [(fresh, other)]:
        for start, part, their_part in _changed_parts(line, their_line) if line != their_line else ():
            before, after = _shared_start(part, their_part), _shared_start(part[::-1], their_part[::-1])
            # A fixed word may stand right beside a random one.
            is_whole = _form_of(part) or part.isdigit()
            before, after = (0 if is_whole or each < _BEYOND_CHANCE else each for each in (before, after))
            yield position + start + before, position + start + max(before, len(part) - after)
        position += len(line)


def _changed_parts(line: str, other: str) -> Iterator[tuple[int, str, str]]:
    """Yields where each starts, with its text in both. Most random values have a fixed length, and need no search."""
    ours, theirs = _TOKEN.findall(line), _TOKEN.findall(other)
    offsets = [0, *itertools.accumulate(map(len, ours))]
    if len(line) == len(other):
        parts = ((start, line[start:end], other[start:end]) for start, end in itertools.pairwise(offsets))
        yield from (each for each in parts if each[1] != each[2])
        return
    for change, first, last, their_first, their_last in difflib.SequenceMatcher(None, ours, theirs).get_opcodes():
        if change != "equal":
            yield offsets[first], "".join(ours[first:last]), "".join(theirs[their_first:their_last])


def _shared_start(one: Sequence[str], other: Sequence[str]) -> int:
    return sum(1 for _ in itertools.takewhile(bool, map(str.__eq__, one, other)))


def _form_of(slot: str) -> str | None:
    return next((form for form in _FORMS if re.fullmatch(form, slot)), None)


def _find_deployed(
    samples: Sequence[str], slots: Sequence[Span], spans: Sequence[Span], deployed: str
) -> dict[Span, str]:
    """Goes by what stands around each slot, since the user may have changed any other part of the text."""
    fresh, ranked = samples[0], []
    for slot in slots:
        before = fresh[max((end for _, end in spans if end <= slot[0]), default=0) : slot[0]][-_CONTEXT:]
        after = fresh[slot[1] : min((start for start, _ in spans if start >= slot[1]), default=None)][:_CONTEXT]
        for start, end in _candidates(samples, slot, before, after, deployed):
            left, right = _shared_start(before[::-1], deployed[:start][::-1]), _shared_start(after, deployed[end:])
            on_its_line = min(left, len(before.rpartition("\n")[2])) + min(right, len(after.partition("\n")[0]))
            ranked.append(((-on_its_line, -left, -right, end - start != slot[1] - slot[0]), slot, (start, end)))
    taken: dict[Span, Span] = {}
    for _, slot, place in sorted(ranked):
        if slot not in taken and not _overlaps(place, taken.values()):
            taken[slot] = place
    return {slot: deployed[start:end] for slot, (start, end) in taken.items()}


def _candidates(samples: Sequence[str], slot: Span, before: str, after: str, deployed: str) -> Iterator[Span]:
    fresh, value = samples[0], samples[0][slice(*slot)]
    if value == fresh:
        yield 0, len(deployed)
        return
    if form := _form_of(value):
        yield from (each.span() for each in re.finditer(form, deployed))
        return
    start, end = r"\A" if slot[0] == 0 else "", r"\Z" if slot[1] == len(fresh) else re.escape(after[:1])
    character = "[A-Za-z0-9+/]" if all(each[slice(*slot)].isalnum() for each in samples) else "."
    patterns = [f"(?={start or re.escape(before[-1:])}({character}{{{len(value)}}}){end})"]
    # A value of another length, such as one that the user once set, counts only after the same word.
    if end and (start or (word := re.search(r"[A-Za-z0-9]+[^A-Za-z0-9]*\Z", before))):
        patterns.append(f"(?={start or re.escape(word[0] if word else '')}(.+?){end})")
    for found in (each for pattern in patterns for each in re.finditer(pattern, deployed)):
        if not re.search(f"(?<![A-Za-z0-9]){re.escape(found[1])}(?![A-Za-z0-9])", fresh):  # That is the chart's own.
            yield found.span(1)


def _fitting_hash(fresh: str, deployed: str, known: Mapping[str, str], passwords: Sequence[str]) -> str:
    """A bcrypt hash has a random salt, so only trying tells whether the password behind it has changed."""
    import bcrypt

    def encoded(password: str) -> bytes:
        return password.encode(errors="surrogateescape")[:72]

    hashed = next((each for each in dict.fromkeys(passwords) if bcrypt.checkpw(encoded(each), fresh.encode())), None)
    if hashed is None:
        return deployed
    password = encoded(known.get(hashed, hashed))
    if re.fullmatch(_BCRYPT, deployed) and bcrypt.checkpw(password, deployed.encode()):
        return deployed
    return bcrypt.hashpw(password, bcrypt.gensalt(10, b"2a")).decode()


def _certificates_to_renew(texts: Sequence[Varying]) -> list[str]:
    """A certificate that is new, has other names or has run out is made anew.

    Its authority's key is not kept, so that goes with it, and so do the authority's other certificates and their keys.
    """
    first, second = ([each.samples[index] for each in texts] for index in (0, 1))
    if not (fresh := _certificates_in(first)):
        return []
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    def names(certificate: Any) -> tuple[Any, ...]:
        others = (each.value for each in certificate.extensions if isinstance(each.value, x509.SubjectAlternativeName))
        return certificate.subject, frozenset(name for each in others for name in each)

    deployed = _certificates_in(each.deployed or "" for each in texts).values()
    valid = {names(each) for each in deployed if each.not_valid_after_utc > datetime.now(UTC)}
    wanted = set(map(names, _certificates_in(second).values()))  # A name may be random too.
    issuers = {each.issuer for each in fresh.values() if names(each) in wanted - valid}
    renewed = {text: each.public_key() for text, each in fresh.items() if each.issuer in issuers}
    keys = []
    for text in _blocks_in(first, _PRIVATE_KEY) if renewed else ():
        with suppress(ValueError, TypeError):
            key = load_pem_private_key(_unindented(text), None, unsafe_skip_rsa_key_validation=True)
            keys += [text] if key.public_key() in renewed.values() else []
    return [*renewed, *keys]


def _blocks_in(texts: Iterable[str], form: str) -> list[str]:
    readings = (each for text in texts for each in (text, *(decoded for _, decoded in decoded_parts(text))))
    return [block for reading in readings for block in re.findall(form, reading)]


def _certificates_in(texts: Iterable[str]) -> dict[str, Any]:
    found = {}
    for block in _blocks_in(texts, _CERTIFICATE):
        from cryptography import x509  # It is slow to import, and few charts make a certificate.

        with suppress(ValueError):
            found[block] = x509.load_pem_x509_certificate(_unindented(block))
    return found


def _unindented(block: str) -> bytes:
    return re.sub(r"(\\n|\n) *", "\n", block).encode()


def _overlaps(span: Span, others: Iterable[Span]) -> bool:
    return any(span[0] < end and start < span[1] for start, end in others)


def _outside(span: Span, others: Iterable[Span]) -> Iterator[Span]:
    position = span[0]
    for start, end in sorted(each for each in others if _overlaps(span, [each])):
        yield from [(position, start)] if position < start else ()
        position = end
    yield from [(position, span[1])] if position < span[1] else ()


def _filled(text: str, filling: Mapping[Span, str]) -> str:
    for (start, end), value in sorted(filling.items(), reverse=True):
        text = text[:start] + value + text[end:]
    return text
