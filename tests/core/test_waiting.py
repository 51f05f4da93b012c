"""The one way of trying again."""

import pytest

from eventstack.model.waiting import attempts, retry


def failing(*errors):
    pending = list(errors)

    def action():
        if pending:
            raise pending.pop(0)
        return "done"

    return action


def is_passing(error):
    return isinstance(error, TimeoutError)


def test_only_passing_errors_are_waited_out():
    assert retry(failing(TimeoutError(), TimeoutError()), is_passing, 600) == "done"
    with pytest.raises(KeyError):
        retry(failing(TimeoutError(), KeyError()), is_passing, 600)


def test_the_last_error_is_raised_when_time_and_tries_are_used_up():
    with pytest.raises(TimeoutError, match="second"):
        retry(failing(*map(TimeoutError, ("first", "second", "third"))), is_passing, lambda: 0, tries=2)


def test_polling_looks_at_least_once_and_ends_without_an_error():
    assert len(list(attempts(0))) == 1
    assert len(list(zip(attempts(600), range(3), strict=False))) == 3
