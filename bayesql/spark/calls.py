"""A call of a bayesql function: its arguments by parameter name, and the stages that its header declares."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from bayesql import catalog
from bayesql.errors import BayesqlError, suggest_name
from bayesql.spark.embedded import Query, evaluate
from bayesql.spark.syntax import Node, format_expression, is_constant, parse_expression
from bayesql.udfs.core.quoting import quote_identifier

# These need no stages: each row is scored on its own.
SCORING_FUNCTIONS = ("blb_predict", "nb_predict")

_STAGE = re.compile(
    r"(?P<repeat>repeat )?(?P<kind>let|reduce|merge|finish|finish_all) (?:(?P<output>\w+) = )?(?P<macro>\w+)"
    r"(?: OR (?P<query_macro>\w+))?(?: IF (?P<condition>.+))?"
)


@dataclass(frozen=True)
class Stage:
    """One line of a `Stages:` header. docs/spark.md specifies the contract."""

    kind: str
    output: str
    macro: str
    query_macro: str | None
    condition: str | None
    is_repeated: bool

    @property
    def parameters(self) -> list[str]:
        return list(get_parameters(self.macro))

    def format_call(self, arguments: Mapping[str, str]) -> str:
        """Return the call of the stage's macro, with those of `arguments` that it has a parameter for."""
        return format_call(self.macro, {name: arguments[name] for name in self.parameters if name in arguments})


@dataclass(frozen=True)
class Call:
    """A call of the public function `name`. `arguments` has every parameter, with its default if it was omitted."""

    name: str
    arguments: dict[str, Node]

    @property
    def stages(self) -> list[Stage]:
        return get_stages(self.name)

    def format_argument(self, parameter: str) -> str:
        """Return a constant argument as DuckDB SQL."""
        text = format_expression(self.arguments[parameter])
        if not is_constant(self.arguments[parameter]):
            raise BayesqlError(f"{self.name}: on Spark, {parameter} must be a constant; got {text}.")
        return text

    def format_options(self, *table_parameters: str) -> dict[str, str]:
        """Return every argument but `table_parameters` as DuckDB SQL."""
        return {name: self.format_argument(name) for name in self.arguments if name not in table_parameters}

    def evaluate_argument(self, parameter: str) -> Any:
        """Return the Python value of a constant argument, or None if the function has no such parameter."""
        return evaluate(self.format_argument(parameter)) if parameter in self.arguments else None

    def build_query(self, sql: str, *, is_lossless: bool = False) -> Query:
        """Return a query that may call the function and its stages."""
        macros = (macro for stage in self.stages for macro in (stage.macro, stage.query_macro) if macro)
        return Query(sql, (self.name, *macros), is_lossless)


def bind_call(node: Node) -> Call:
    """Match the arguments of a function call to its parameters, or raise if Spark cannot run it."""
    name = node["function_name"]
    if name not in list_supported_functions():
        supported = ", ".join(list_supported_functions())
        raise BayesqlError(f"{name} does not run on Spark. Run it on DuckDB, or use one of these: {supported}.")
    if node["class"] == "WINDOW" or node["filter"] or node["distinct"] or node["order_bys"]["orders"]:
        raise BayesqlError(
            f"{name} takes no OVER, FILTER, DISTINCT or ORDER BY on Spark. Use GROUP BY, or CASE in its argument."
        )
    defaults = get_parameters(name)
    named = {item["name"].lower(): item["expression"] for item in node["arguments"] if item["name"]}
    positional = [item["expression"] for item in node["arguments"] if not item["name"]]
    for unknown in sorted(named.keys() - defaults.keys()):
        raise BayesqlError(f"{name} has no option {unknown}.{suggest_name(unknown, defaults)}")
    given = dict(zip(defaults, positional, strict=False)) | named
    arguments = {key: value for key, default in defaults.items() if (value := given.get(key, default))}
    if len(given) < len(node["arguments"]) or len(arguments) < len(defaults):
        raise BayesqlError(f"{name}: the arguments must fit {catalog.load().macros[name].signature}.")
    for parameter in given.keys() - _list_staged_parameters(name):
        default = defaults[parameter]
        if default and format_expression(given[parameter]) != format_expression(default):
            raise BayesqlError(f"{name}: the option {parameter} does not run on Spark. Omit it, or run on DuckDB.")
    return Call(name, arguments)


def format_call(macro: str, arguments: Mapping[str, str]) -> str:
    """Return a call with named arguments, as DuckDB SQL."""
    return f"{macro}({', '.join(f'{quote_identifier(name)} := {value}' for name, value in arguments.items())})"


@cache
def list_supported_functions() -> list[str]:
    """Return the names of the bayesql functions that run on Spark."""
    return [macro.name for macro in catalog.load().public if macro.name in SCORING_FUNCTIONS or get_stages(macro.name)]


@cache
def get_stages(function: str) -> list[Stage]:
    """Return the stages that the function's header declares, in order."""
    stages = []
    for line in catalog.load().macros[function].fields.get("Stages", "").splitlines():
        if not (match := _STAGE.fullmatch(line.strip())):
            raise ValueError(f"{function} declares a malformed stage: {line}")
        stages.append(
            Stage(
                kind=match["kind"],
                output=match["output"] or "",
                macro=match["macro"],
                query_macro=match["query_macro"],
                condition=match["condition"],
                is_repeated=bool(match["repeat"]),
            )
        )
    return stages


@cache
def get_parameters(macro: str) -> dict[str, Node | None]:
    """Return the default of each of the macro's parameters, or None for a required one."""
    parameters = parse_expression(catalog.load().macros[macro].signature)["arguments"]
    return {
        item["name"] or item["expression"]["column_names"][0]: item["expression"] if item["name"] else None
        for item in parameters
    }


def _list_staged_parameters(function: str) -> set[str]:
    if function in SCORING_FUNCTIONS:
        return set(get_parameters(function))
    return {
        name
        for stage in get_stages(function)
        for name in (*stage.parameters, *re.findall(r"\w+", stage.condition or ""))
    }
