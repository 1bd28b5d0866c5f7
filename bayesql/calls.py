"""Parses the calls of public functions in SQL text, to explain an error that DuckDB reports in its own terms."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import duckdb

from bayesql import catalog
from bayesql.errors import suggest_name

_NAMED_ARGUMENT = re.compile(r'"?(\w+)"?\s*(:=|=>|=)\s*(.*)', re.DOTALL)
_FAILED_CAST = re.compile(
    r"(?:Unimplemented type for cast \((?P<type>.+?) -> DOUBLE\)|Could not convert string (?P<text>'.*') to DOUBLE)"
    r"(?: when casting from source column (?P<column>.*))?"
)
_CONVERSION_HINTS = {
    "INTERVAL": "epoch({}) gives it in seconds",
    "DATE": "epoch({}) gives it in seconds, and subtracting a date gives days",
    "TIME": "epoch({}) gives it in seconds",
}


@dataclass(frozen=True)
class _Call:
    """A call of a public function, with the SQL text of each argument."""

    name: str
    arguments: list[str]


@cache
def get_parameters(name: str) -> dict[str, str | None]:
    """Return the parameters of the public function `name`, each with the SQL of its default, or None if required."""
    call = next(_find_calls(catalog.load().macros[name].signature))
    parts = (argument.partition(":=") for argument in call.arguments)
    return {parameter.split()[0].strip('"'): default.strip() or None for parameter, _, default in parts}


def explain_call_error(message: str, query: str) -> str | None:
    """Return a message in terms of the call in `query` that caused DuckDB's `message`, or None if no call did."""
    for call in _find_calls(query):
        if explanation := _explain_arguments(call, message) or _explain_cast(call, message):
            return f"{call.name}: {explanation}"
    return None


def _find_calls(query: str) -> Iterator[_Call]:
    text = query.encode()  # the tokenizer's offsets count bytes
    public_names = {macro.name for macro in catalog.load().public}
    spans = pairwise([*duckdb.tokenize(query), (len(text), None)])
    tokens = [
        (text[start:end].decode(), kind) for (start, kind), (end, _) in spans if kind != duckdb.token_type.comment
    ]
    for index, ((word, _), (next_word, _)) in enumerate(pairwise(tokens)):
        name = word.strip().strip('"').lower()
        if name not in public_names or not next_word.startswith("("):
            continue
        arguments, depth = [""], 0
        for token, kind in tokens[index + 2 :]:
            symbol = token[0] if kind == duckdb.token_type.operator else " "
            depth += (symbol in "([{") - (symbol in ")]}")
            if depth < 0:
                break
            if depth == 0 and symbol == ",":
                arguments.append("")
            else:
                arguments[-1] += token
        yield _Call(name, [argument.strip() for argument in arguments if argument.strip()])


def _explain_arguments(call: _Call, message: str) -> str | None:
    macro = catalog.load().macros[call.name]
    parameters = get_parameters(call.name)
    options = [name for name, default in parameters.items() if default is not None]
    if macro.kind != "table" and f"Table Function with name {call.name} does not exist" in message:
        return f"this is not a table function. Call it in a select list: SELECT {call.name}(...) FROM my_table."
    is_mismatch = f"Macro {call.name}() does not support the supplied arguments" in message
    positional_count, given_names = 0, set()
    for argument in call.arguments:
        match = _NAMED_ARGUMENT.fullmatch(argument)
        name = match[1].lower() if match else ""
        if match and match[2] != "=":
            if is_mismatch and name not in parameters:
                hint = suggest_name(name, parameters) or f" Its options are {', '.join(options) or 'none'}."
                return f"there is no option {match[1]}.{hint}"
            if is_mismatch and name in list(parameters)[:positional_count]:
                return f"{name} is passed twice, by position and by name."
            given_names.add(name)
            continue
        positional_count += 1
        # A scalar argument may be a comparison with a column that has the name of an option.
        if match and name in parameters and (macro.kind == "table" or f'column "{match[1]}"' in message):
            return f"pass an option with :=, as in {name} := {match[3]}; got {argument}, which is a comparison."
    if not is_mismatch:
        return None
    missing = [name for name in list(parameters)[positional_count:] if name not in options and name not in given_names]
    if missing:
        return f"the argument {missing[0]} is missing. The call is {macro.signature}."
    if positional_count > len(parameters):
        return f"it takes at most {len(parameters)} arguments; got {positional_count}. The call is {macro.signature}."
    return None


def _explain_cast(call: _Call, message: str) -> str | None:
    if not (cast := _FAILED_CAST.search(message)):
        return None
    arguments = dict(zip(get_parameters(call.name), call.arguments, strict=False))
    for argument in call.arguments:
        if (match := _NAMED_ARGUMENT.fullmatch(argument)) and match[2] != "=":
            arguments = {name: text for name, text in arguments.items() if text != argument} | {match[1]: match[3]}
    # A table function renames the column of each parameter to _bq_PARAMETER.
    column = (cast["column"] or "").strip('"')
    for parameter, text in arguments.items():
        if column.lower() in (f"_bq_{parameter}", text.split(".")[-1].strip("'\"").lower()):
            name = text.strip("'")
            if cast["text"]:
                return f"{parameter} must be numeric; got {name}, which holds the text {cast['text']}."
            hints = [hint for prefix, hint in _CONVERSION_HINTS.items() if cast["type"].startswith(prefix)]
            return f"{parameter} must be numeric; got {name}, of type {cast['type']}." + "".join(
                f" {hint.format(name)}." for hint in hints
            )
    return None
