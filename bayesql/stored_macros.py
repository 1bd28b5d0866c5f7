"""The text of the macros that are stored in a database, and how they are told apart from the user's own."""

import re
from collections.abc import Iterator, Mapping
from functools import cache

from bayesql import catalog
from bayesql.catalog import Macro
from bayesql.udfs.core.quoting import quote_literal

PRIVATE_PREFIX = "_bq_"
COMMENT_SUFFIX = " [bayesql]"
VERSION_MACRO = "_bq_version"

# SQL cannot test at bind time whether a function exists, and a stored stub would shadow the kernel of its name. But a
# UDF shadows a built-in macro of pg_catalog. This one is always true; the UDF differs only at an OID that cannot exist.
PROBE_FUNCTION = "pg_ts_parser_is_visible"
PROBE_OID = -1

_HEAD_AND_BODY = re.compile(r"\s*\((.*?)\)\s+AS\s+(?:TABLE\s+)?(.*)", re.DOTALL)
_PUNCTUATION = re.compile(r"""'[^']*'|"[^"]*"|[][(){},]""")


def is_guarded(macro: Macro) -> bool:
    """Return whether the stored form of `macro` checks for Python before it binds its body."""
    functions = catalog.load()
    return functions.needs_python(macro.name) if macro.is_public else macro.name in _find_kernel_callers()


@cache
def _find_kernel_callers() -> set[str]:
    """Return the kernels, and the macros that cannot be bound without one."""
    functions = catalog.load()
    names = set(functions.kernels)
    for macro in functions.macros.values():  # callees come first
        if not macro.calls.isdisjoint(names):
            names.add(macro.name)
    return names


def build_stored_definition(macro: Macro) -> str:
    """Return the definition to store for `macro`, from its parameter list on.

    A macro that needs Python gets a guard, which raises a readable error in other clients. The guard reads an added
    parameter: CREATE MACRO stops binding at the first parameter, so a client without the kernels can create the macro.
    """
    if not is_guarded(macro):
        return macro.definition
    message = quote_literal(
        f"{macro.name if macro.is_public else 'bayesql'}: this call needs Python. "
        "Use bayesql shell or bayesql run, or a connection from bayesql.connect or bayesql.register."
    )
    lacks_python = f"{PROBE_FUNCTION}({PROBE_OID})"
    overloads = []
    for overload in [macro.definition] if macro.kind == "table" else _split_overloads(macro.definition):
        [(parameters, body)] = _HEAD_AND_BODY.findall(overload)
        head = f"({parameters}{', ' if parameters.strip() else ''}requires := 'Python') AS"
        if macro.kind == "table":
            overloads.append(
                f"""{head} TABLE WITH _bq_guarded AS ({body}) FROM query_table(
                    CASE WHEN requires IS NULL OR {lacks_python} THEN error({message}) ELSE '_bq_guarded' END)"""
            )
        else:
            # A STRUCT's field name is evaluated at bind time, and the cast fails with the message, as in _bq_raise.
            field_name = f"CASE WHEN {lacks_python} THEN {message}::BOOLEAN::VARCHAR ELSE 'ok' END"
            overloads.append(
                f"{head} CASE WHEN requires IS NULL THEN NULL WHEN {{'ok': true}}[{field_name}] THEN {body} END"
            )
    return ", ".join(overloads)


def find_installed_macros(definitions: Mapping[str, str], commented_names: set[str]) -> set[str]:
    """Return the names of the macros that some release of bayesql stored.

    Args:
        definitions: The text of each macro in a database, by its lower-case name.
        commented_names: The macros whose comment ends with COMMENT_SUFFIX, as those of the public functions do.
    """
    names = commented_names | {name for name in definitions if name.startswith(PRIVATE_PREFIX)}
    if commented_names or VERSION_MACRO not in definitions:
        return names
    # EXPORT DATABASE omits comments. A public function calls a private one, or another function calls it: bayesql
    # never stores a function that would call a macro of the user's.
    candidates = definitions.keys() & catalog.load().macros.keys()
    names |= {name for name in candidates if PRIVATE_PREFIX in definitions[name]}
    return names | candidates.intersection(re.findall(r'(\w+)"?\(', " ".join(definitions[name] for name in names)))


def _split_overloads(definition: str) -> Iterator[str]:
    """Split the definition of a scalar macro at the commas outside brackets and quotes."""
    depth = start = 0
    for token in _PUNCTUATION.finditer(definition):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if token[0] == "," and depth == 0:
            yield definition[start : token.start()]
            start = token.end()
    yield definition[start:]
