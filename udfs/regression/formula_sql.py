"""Builds the SQL that reads a formula's columns. Their types are not known yet, so it suits every type."""

import pyarrow as pa

from bayesql.udfs.core.errors import BayesqlError
from bayesql.udfs.core.quoting import quote_identifier, quote_literal
from bayesql.udfs.regression.expressions import Expression, build_sql, list_columns
from bayesql.udfs.regression.formula import Formula, parse
from bayesql.udfs.regression.variables import Variable, VariableKind, fold_case

_ROLES = ("_bq_id", "_bq_cluster", "_bq_second_cluster")


def build_ctes(requests: pa.Array) -> list[str]:
    """Return the CTEs that _bq_build_formula_query documents, for each STRUCT of _RowsQuery's arguments."""
    return [_RowsQuery(**request).build_ctes() for request in requests.to_pylist()]


def classify_formula(callers: pa.Array, texts: pa.Array) -> list[str]:
    """Return, for each formula, "absorbed" if it has |, "polynomial" if it has an orthogonal poly(), or "plain"."""
    formulas = map(parse, callers.to_pylist(), texts.to_pylist(), strict=True)
    return ["absorbed" if item.absorbed else "polynomial" if item.polynomials else "plain" for item in formulas]


def _select_columns(names: list[str]) -> str:
    """Return a COLUMNS expression for `names`, in the source's order. A pattern plans much faster than a lambda."""
    patterns = (
        "".join(f"[{letter}{letter.upper()}]" if "a" <= letter <= "z" else f"\\x{{{ord(letter):x}}}" for letter in name)
        for name in map(fold_case, names)
    )
    return f"COLUMNS('^({'|'.join(patterns)})$')"


def _select_other_columns(excluded: list[str], retained: list[str]) -> str:
    """Return a COLUMNS expression for the user's columns, without those in `excluded` that are not in `retained`."""
    names = sorted(set(map(fold_case, excluded)) - set(map(fold_case, retained)))
    private_names = [*_ROLES, "_bq_key", "_bq_mentions", "_bq_constants"]
    return f"COLUMNS(* EXCLUDE ({', '.join([*private_names, *map(quote_identifier, names)])}))"


def _join_conditions(conditions: list[str]) -> str:
    return f"({' AND '.join(conditions) or 'true'})"


def _check_support(caller: str, formula: Formula, clusters: list[str]) -> None:
    max_count = 1 if caller == "blb_forest" else 2
    if None in clusters or len(set(map(fold_case, clusters))) < len(clusters) or len(clusters) > max_count:
        columns = "one column" if max_count == 1 else "up to two columns, each once"
        raise BayesqlError(f"{caller}: cluster must name {columns}; got {clusters}.")
    has_function = formula.offset or any(variable.kind is not VariableKind.COLUMN for variable in formula.variables)
    if caller == "blb_forest" and has_function:
        raise BayesqlError(f"{caller}: formula takes column names, not functions. Compute them in a view.")
    if caller != "blb_lm" and formula.absorbed:
        raise BayesqlError(
            f"{caller}: only blb_lm absorbs effects; got | {formula.absorbed[0][0]}. Add the column as a factor."
        )


class _RowsQuery:
    """The parts of the query for one call. `source` is the SQL of _bq_rows_sql; the rest are the call's arguments."""

    def __init__(
        self,
        caller: str,
        formula: str,
        source: str,
        group_by: list[str],
        key: str | None,
        clusters: list[str],
        weight: str | None,
    ) -> None:
        self.caller = caller
        self.formula = parse(caller, formula)
        self.source = source
        self.key = key
        self.clusters = clusters
        self.weight = weight
        _check_support(caller, self.formula, clusters)

        variables = self.formula.variables
        self.factors = [
            quote_identifier(item.expression[0][1:]) for item in variables if item.kind is VariableKind.FACTOR
        ]
        self.numbers = [item.expression for item in variables if item.kind is VariableKind.NUMBER]
        self.numbers += [self.formula.offset] if self.formula.offset else []
        # The response's column is always selected, because a COLUMNS expression may not be empty.
        response = self.formula.mentioned[0]
        plain = [response, *(item.name for item in variables if item.kind is VariableKind.COLUMN)]
        self.used = self.dotted = _select_columns(plain)
        if self.formula.dot_position is not None:
            excluded = [*self.formula.excluded_from_dot, *group_by, *clusters, *filter(None, [key, weight])]
            self.used = _select_other_columns(excluded, plain)
            self.dotted = _select_other_columns(excluded, [response])

    def build_ctes(self) -> str:
        source = self.build_projection("_bq_formula_source AS _bq_source", "NULL::DOUBLE[]")
        constants = ""
        if self.formula.polynomials:
            constants = self.build_constants_ctes(source)
            source = self.build_projection(
                """_bq_formula_source AS _bq_source LEFT JOIN _bq_formula_constants
                    ON _bq_key IS NOT DISTINCT FROM _bq_constants_key""",
                "_bq_group_constants",
            )
        null_row = self.build_projection(
            "range(1) AS _bq_one(_bq_one) LEFT JOIN _bq_formula_empty AS _bq_source ON true", "NULL"
        )
        factor_types = "".join(f", typeof({factor})" for factor in self.factors)
        return f"""
            WITH _bq_formula_source AS NOT MATERIALIZED ({self.source}),
            _bq_formula_empty AS (FROM _bq_formula_source LIMIT 0),
            _bq_formula_schema AS (
                SELECT {{
                    'names': [UNPACK(alias({self.used}))], 'types': [UNPACK(typeof({self.used})){factor_types}],
                    'dotted': [UNPACK(alias({self.dotted}))]
                }} AS _bq_schema
                FROM ({null_row})
            ),
            {constants}
            _bq_formula_rows AS NOT MATERIALIZED (SELECT {", ".join(self.list_row_columns())} FROM ({source}))
        """

    def build_projection(self, relation: str, constants: str) -> str:
        """Select the columns that _select_other_columns expects. _bq_mentions makes DuckDB report unknown names."""
        names = [self.key, *self.clusters, None, None]
        values = [f"_bq_source.{quote_identifier(name)}" if name else "NULL" for name in names]
        roles = ", ".join(f"{value} AS {role}" for value, role in zip(values, _ROLES, strict=False))
        mentioned = [*self.formula.mentioned, *filter(None, [*names, self.weight])]
        types = ", ".join(f"typeof({quote_identifier(name)})" for name in mentioned)
        return f"""SELECT _bq_key, {roles}, {constants} AS _bq_constants, [{types}] AS _bq_mentions,
            COLUMNS(_bq_user_columns()) FROM {relation}"""

    def list_row_columns(self) -> list[str]:
        formula = self.formula
        levels = [f"UNPACK(_bq_formula_level({self.used}))", *(f"_bq_formula_hash({name})" for name in self.factors)]
        identity = [f"UNPACK({self.used})", *map(self.read_number, self.list_operands())]
        columns = [
            "_bq_key, _bq_id, _bq_cluster, _bq_second_cluster, _bq_constants",
            f"{self.read_number(self.weight) if self.weight else '1e0'} AS _bq_row_weight",
            f"{self.build_presence()} AS _bq_is_present",
            f"_bq_is_present AND {self.build_domain_check(self.numbers)} AS _bq_complete",
            f"hash({', '.join(levels)}) AS _bq_level_hash",
            f"row(UNPACK({self.used}), {'true' if self.factors else '0'}) AS _bq_typed_row",
            f"hash({'_bq_id' if self.key else ', '.join(identity)}) AS _bq_row_hash",
            f'_bq_formula_level({self.used}) AS "_bq_level_of_\\0"',
            *(f"{name} AS _bq_level_of{index}" for index, name in enumerate(self.factors)),
            f"{self.build_value(formula.response)} AS _bq_y",
            f"{build_sql(formula.offset, self.read_number) if formula.offset else '0e0'} AS _bq_offset",
            "1e0 AS _bq_z0",
            *(
                f"{' * '.join(map(self.build_value, term))} AS _bq_z{index}"
                for index, term in enumerate(formula.terms, 1)
            ),
        ]
        if formula.dot_position is not None:
            columns.append(f'_bq_formula_number({self.dotted}) AS "_bq_z_\\0"')
        for index, effect in enumerate(formula.absorbed):
            hashes = ", ".join(f"_bq_formula_hash({quote_identifier(name)})" for name in effect)
            columns.append(f"hash({hashes}) AS _bq_effect{index}")
        return columns

    def list_operands(self) -> list[str]:
        return list_columns([token for expression in self.numbers for token in expression])

    def read_number(self, name: str) -> str:
        return f"_bq_formula_operand({quote_literal(self.caller)}, {quote_literal(name)}, {quote_identifier(name)})"

    def build_value(self, variable: Variable) -> str:
        if variable.kind is VariableKind.COLUMN:
            return f"_bq_formula_number({quote_identifier(variable.name)})"
        return "1e0" if variable.kind is VariableKind.FACTOR else build_sql(variable.expression, self.read_number)

    def build_presence(self) -> str:
        """Return SQL that is true if no column that the fit reads is NULL, and the weight is not 0."""
        absorbed = [name for effect in self.formula.absorbed for name in effect]
        roles = ["_bq_cluster", "_bq_second_cluster"][: len(self.clusters)]
        names = [*self.factors, *roles, *map(quote_identifier, [*self.list_operands(), *absorbed])]
        conditions = [
            f"least(UNPACK(_bq_formula_is_present({self.used})))",
            *(f"_bq_formula_is_present({name})" for name in names),
        ]
        conditions += [f"({self.read_number(self.weight)} <> 0) IS TRUE"] if self.weight else []
        return f"""_bq_formula_check_types({quote_literal(self.caller)}, [UNPACK(alias({self.used}))],
            [UNPACK(typeof({self.used}))], {_join_conditions(conditions)})"""

    def build_domain_check(self, expressions: list[Expression]) -> str:
        return _join_conditions(
            [f"_bq_formula_is_present({build_sql(item, self.read_number)})" for item in expressions]
        )

    def build_constants_ctes(self, source: str) -> str:
        """Return CTEs that end in _bq_formula_constants: the constants of each group's orthogonal polynomials."""
        arguments = [argument for argument, _ in self.formula.polynomials]
        independent = [item for item in self.numbers if not any(token.startswith("#") for token in item)]
        values = ", ".join(
            f"{build_sql(item, self.read_number)} AS _bq_x{index}" for index, item in enumerate(arguments)
        )
        means = ", ".join(f"avg(_bq_x{index}) AS _bq_mean{index}" for index in range(len(arguments)))
        constants = []
        for index, (_, degree) in enumerate(self.formula.polynomials):
            difference = f"(_bq_x{index} - _bq_mean{index})"
            moments = ", ".join(f"avg({' * '.join([difference] * order)})" for order in range(1, 2 * degree + 1))
            constants.append(f"_bq_formula_compute_constants([count(*), any_value(_bq_mean{index}), {moments}])")
        return f"""
            _bq_formula_arguments AS NOT MATERIALIZED (
                SELECT _bq_key, {values} FROM ({source})
                WHERE {self.build_presence()} AND {self.build_domain_check([*independent, *arguments])}
            ),
            _bq_formula_constants AS MATERIALIZED (
                SELECT _bq_constants_key, flatten([{", ".join(constants)}]) AS _bq_group_constants
                FROM _bq_formula_arguments
                JOIN (SELECT _bq_key AS _bq_constants_key, {means} FROM _bq_formula_arguments GROUP BY _bq_key)
                    ON _bq_key IS NOT DISTINCT FROM _bq_constants_key
                GROUP BY _bq_constants_key
            ),"""
