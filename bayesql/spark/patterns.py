"""Rewrites DuckDB's regular expressions (RE2) and time formats for Spark, or rejects them."""

import re

from bayesql.spark.syntax import UnsupportedError

_WORD_BOUNDARY = r"(?:(?<=\w)(?!\w)|(?<!\w)(?=\w))"
# Java's meanings differ for line terminators, the vertical tab and non-ASCII letters.
_REGEX_REPLACEMENTS = {".": r"[^\n]", "$": r"\z", r"\s": r"[\t\n\f\r ]", r"\S": r"[^\t\n\f\r ]", r"\b": _WORD_BOUNDARY}
_REGEX_TOKEN = re.compile(
    r"""
    \\[dDwWsSbtnrAz] | \\[ -/:-@\[-`{-~]                       # an escape
    | \[\^? (?: \\[dDwWstnr] | \\[ -/:-@\[-`{-~] | [^][\\] )+ \]  # a character class
    | \( (?:\?:)? (?!\?)
    | (?: [*+?] | \{\d+(?:,\d*)?\} ) \?? (?![*+?{])            # a quantifier
    | [^[\\(*+?{]
    """,
    re.VERBOSE,
)
_CLASS_REPLACEMENTS = {r"\s": r"\t\n\f\r ", "&": r"\&"}
_STRPTIME_FIELDS = {"%Y": "yyyy", "%m": "M", "%d": "d", "%H": "H", "%M": "m", "%S": "s"}


def convert_regex(pattern: str) -> str:
    """Return the Java regular expression that matches what the RE2 `pattern` does."""
    return "".join(
        _convert_class(token) if token.startswith("[") else _REGEX_REPLACEMENTS.get(token, token)
        for token in _split_regex(pattern)
    )


def _split_regex(pattern: str) -> list[str]:
    tokens = _REGEX_TOKEN.findall(pattern)
    # The engines capture differently in a repeated group that can match nothing.
    if "".join(tokens) != pattern or re.search(r"(?:[*?|]\)|\(\||\|\|.*\))[*+{]", pattern):
        raise UnsupportedError(f"The regular expression {pattern}")
    return tokens


def can_match_empty(pattern: str) -> bool:
    """Return whether a match of the RE2 `pattern` may have no characters."""
    tokens = ("(?:)" if token == r"\b" else token for token in _split_regex(pattern))
    return re.fullmatch("".join(tokens), "") is not None


def convert_replacement(replacement: str, group_offset: int) -> str:
    """Return the Java form of an RE2 replacement string, with `group_offset` added to each group's number."""

    def convert_token(token: re.Match[str]) -> str:
        return f"${int(token[1]) + group_offset}" if token[1] else "\\" + token[0][-1]

    if "\\" in re.sub(r"\\[\d\\]", "", replacement):
        raise UnsupportedError(f"The replacement {replacement}")
    return re.sub(r"\\(\d)|\\\\|[$\d]", convert_token, replacement)


def split_time_format(time_format: str) -> list[str]:
    """Return the specifiers of a strftime format, and the text between them."""
    return re.findall(r"%-?.?|[^%]+", time_format, re.DOTALL)


def convert_strptime_format(time_format: str) -> str:
    """Return the Java pattern for a strptime format."""
    tokens = split_time_format(time_format)
    # Without separators, only the width of a field marks its end.
    has_fixed_widths = re.search(r"%.%", time_format)
    pattern = ""
    for token in tokens:
        if token in _STRPTIME_FIELDS and "%Y" in tokens:
            field = _STRPTIME_FIELDS[token]
            pattern += field.rjust(2, field[0]) if has_fixed_widths else field
        elif re.fullmatch(r"[-/.:_ T]+", token):
            pattern += f"'{token}'"
        else:
            raise UnsupportedError(f"The strptime format {time_format}")
    return pattern


def _convert_class(character_class: str) -> str:
    return re.sub(r"\\.|&", lambda token: _CLASS_REPLACEMENTS.get(token[0], token[0]), character_class)
