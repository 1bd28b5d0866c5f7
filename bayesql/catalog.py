"""Parses the SQL files into macros, with their headers and their dependencies."""

import hashlib
import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from graphlib import TopologicalSorter

from bayesql.kernels import Kernel, load_kernels, read_sql_files

_MACRO = re.compile(
    r"^(?P<header>(?:--.*\n)*)CREATE OR REPLACE (?P<temp>TEMP )?MACRO (?P<name>\w+)(?P<rest>(?:.*\n)*?(?!\s*--).*);$",
    re.MULTILINE,
)
_HEADER_FIELD = re.compile(r"^(Kind|Returns|Example|Uses|Stages|Kernel|Scalar|Aggregate):", re.MULTILINE)
_STRING_OR_COMMENT = re.compile(r"('[^']*')|--.*")
_CALL = re.compile(r"(\w+)\(")


@dataclass(frozen=True)
class Macro:
    """One CREATE MACRO statement, with the comment block above it."""

    name: str
    topic: str
    header: str
    definition: str  # from the parameter list on, without comments

    @property
    def is_public(self) -> bool:
        return not self.name.startswith("_")

    @cached_property
    def fields(self) -> dict[str, str]:
        """The header's parts by their labels; the leading prose is "Description"."""
        text = re.sub(r"^-- ?", "", self.header, flags=re.MULTILINE)
        parts = ["Description", *_HEADER_FIELD.split(text)]
        return {label: textwrap.dedent(body).strip() for label, body in zip(parts[::2], parts[1::2], strict=True)}

    @property
    def summary(self) -> str:
        return re.split(r"(?<=[.?])\s", " ".join(self.fields["Description"].split()))[0]

    @property
    def kind(self) -> str:
        return "table" if re.search(r"\)\s+AS\s+TABLE\b", self.definition) else self.fields.get("Kind", "scalar")

    @property
    def signature(self) -> str:
        parameters = " ".join(re.split(r"\s+AS\s", self.definition)[0].split())
        return self.name + parameters.replace("( ", "(").replace(" )", ")")

    @cached_property
    def calls(self) -> set[str]:
        """The functions that must exist before this macro can be created."""
        return set(_CALL.findall(_STRING_OR_COMMENT.sub("", self.definition)))

    @cached_property
    def uses(self) -> set[str]:
        """The functions that must exist when it runs, including those in SQL that it or its kernel generates."""
        return {*_CALL.findall(self.definition), *re.findall(r"\w+", self.fields.get("Uses", ""))}


@dataclass(frozen=True)
class Catalog:
    """Every macro and kernel of the package, by name, and a hash of the stored macros' text."""

    macros: dict[str, Macro]  # callees before their callers
    python_forms: dict[str, Macro]  # faster primitives, which shadow the stored ones on a Python connection
    kernels: dict[str, Kernel]
    fingerprint: str

    @property
    def public(self) -> list[Macro]:
        return sorted((macro for macro in self.macros.values() if macro.is_public), key=lambda macro: macro.name)

    def find_reachable(self, names: Iterable[str], *, in_python: bool = False) -> set[str]:
        """Return `names` and every function that they use, transitively. `in_python` follows the TEMP forms."""
        macros = self.macros | self.python_forms if in_python else self.macros
        reached: set[str] = set()
        pending = set(names)
        while pending:
            reached |= pending
            pending = {used for name in pending & macros.keys() for used in macros[name].uses} - reached
        return reached

    def needs_python(self, name: str) -> bool:
        """Return whether the stored form of the function `name` reaches a kernel."""
        return not self.find_reachable([name]).isdisjoint(self.kernels)


@cache
def load() -> Catalog:
    """Return the catalog of every file under sql/."""
    macros: dict[str, Macro] = {}
    python_forms: dict[str, Macro] = {}
    for path, text in read_sql_files().items():
        topic = path.with_suffix("").parts[0]
        for match in _MACRO.finditer(text):
            definition = _STRING_OR_COMMENT.sub(lambda token: token[1] or "", match["rest"])
            defined = python_forms if match["temp"] else macros
            if match["name"] in defined:
                raise ValueError(f"{path} defines {match['name']} a second time")
            defined[match["name"]] = Macro(match["name"], topic, match["header"], definition)
    callees = {
        name: sorted((macro.calls | python_forms.get(name, macro).calls) & macros.keys())
        for name, macro in macros.items()
    }
    macros = {name: macros[name] for name in TopologicalSorter(callees).static_order()}
    stored_text = "".join(macro.name + macro.header + macro.definition for macro in macros.values())
    return Catalog(macros, python_forms, load_kernels(), hashlib.sha256(stored_text.encode()).hexdigest()[:16])
