"""Formats the function reference from the macros' headers."""

import re
import textwrap

from bayesql import catalog
from bayesql.catalog import Macro
from bayesql.errors import BayesqlError, suggest_name

_TOPIC_TITLES = {"ab_test": "A/B tests", "csv": "Files", "pca": "Principal components"}


def format_function_list() -> str:
    """Return one line for each public function, grouped by topic."""
    name_width = max(len(macro.name) for macro in catalog.load().public) + 2
    lines = []
    for title, macros in _group_by_topic().items():
        lines.append(title)
        for macro in macros:
            lines.append(f"  {macro.name:<{name_width}}{macro.kind:<11}{_get_availability(macro):<12}{macro.summary}")
        lines.append("")
    return "\n".join([*lines, "To describe one function: bayesql functions NAME"])


def describe_function(name: str) -> str:
    """Return the signature, description, result and example of the public function `name`."""
    macros = {macro.name: macro for macro in catalog.load().public}
    if (macro := macros.get(name.lower())) is None:
        raise BayesqlError(f"There is no function {name}.{suggest_name(name, macros)}")
    paragraphs = [
        textwrap.fill(macro.signature, 120, subsequent_indent="    "),
        _describe_kind(macro),
        macro.fields["Description"],
        f"Returns: {macro.fields['Returns']}",
        f"Example: {macro.fields['Example']}",
    ]
    return "\n\n".join(paragraphs)


def format_markdown() -> str:
    """Return the text of docs/reference.md."""
    paragraphs = [
        "# Function reference",
        "`make docs` writes this page from the headers in `sql/`. A function runs **everywhere** if any DuckDB client "
        "can call it from the database file. One that needs **Python** runs in `bayesql run`, `bayesql query`, "
        "`bayesql shell` and on Python connections. [Conventions](conventions.md) apply to all of them, and the "
        "examples use the [sample tables](../examples/data/README.md).",
    ]
    for title, macros in _group_by_topic().items():
        index = ["| function | kind | runs | summary |", "| --- | --- | --- | --- |"]
        for macro in macros:
            link = f"[`{macro.name}`](#{macro.name})"
            index.append(f"| {link} | {macro.kind} | {_get_availability(macro)} | {_escape_markdown(macro.summary)} |")
        paragraphs += [f"## {title}", "\n".join(index)]
        for macro in macros:
            paragraphs += [
                f"### {macro.name}",
                f"`{macro.signature}`",
                _describe_kind(macro),
                _escape_markdown(macro.fields["Description"]),
                f"**Returns** {_escape_markdown(macro.fields['Returns'])}",
                f"```sql\n{macro.fields['Example']}\n```",
            ]
    return "\n\n".join(paragraphs) + "\n"


def _group_by_topic() -> dict[str, list[Macro]]:
    macros_by_title: dict[str, list[Macro]] = {}
    for macro in sorted(catalog.load().public, key=lambda macro: macro.topic):
        title = _TOPIC_TITLES.get(macro.topic, macro.topic.replace("_", " ").capitalize().replace("bayes", "Bayes"))
        macros_by_title.setdefault(title, []).append(macro)
    return macros_by_title


def _get_availability(macro: Macro) -> str:
    return "Python" if catalog.load().needs_python(macro.name) else "everywhere"


def _describe_kind(macro: Macro) -> str:
    availability = "needs Python" if catalog.load().needs_python(macro.name) else "runs everywhere"
    return f"{macro.kind.capitalize()} function; {availability}."


def _escape_markdown(text: str) -> str:
    return re.sub(r"[*<|~]", r"\\\g<0>", text)
