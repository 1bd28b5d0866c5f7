"""The exception that kernels and the runner raise, and spelling suggestions for its messages."""

from collections.abc import Iterable
lazy from difflib import get_close_matches


class BayesqlError(Exception):
    """An error that the user can fix. The message says how."""

    __module__ = "bayesql"


def suggest_name(name: str, candidates: Iterable[str]) -> str:
    """Return " Did you mean X?" for the candidate most similar to `name`, ignoring case, or "" if none is similar."""
    by_folded_name = {candidate.casefold(): candidate for candidate in candidates}
    matches = get_close_matches(name.casefold(), by_folded_name, n=1)
    return f" Did you mean {by_folded_name[matches[0]]}?" if matches else ""
