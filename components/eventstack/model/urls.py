"""Refuses a secret in a URL that has to stay in clear."""

from typing import Annotated, Any

from pydantic import AfterValidator

from eventstack.model.passwords import secret_in
from eventstack.model.problems import InvalidError
from eventstack.model.sensitive import Text


def refuse_secret(url: Any, *, fix: str = "Take it out.") -> Any:
    if isinstance(url, str) and (found := secret_in(url)):
        raise InvalidError(f"the URL holds {found}, which pod specs and the state would keep in clear", fix)
    return url


PublicUrl = Annotated[Text, AfterValidator(refuse_secret)]
"""Pods get such a URL as it is, so it may hold no secret."""
