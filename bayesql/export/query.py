"""Assembles a scoring query from intermediate values and output columns, in one dialect."""

import re
from collections import defaultdict
from collections.abc import Mapping

from sqlglot import ErrorLevel, exp

from bayesql.errors import BayesqlError
from bayesql.export.expressions import Sql

_SOURCE_ALIAS = "t"
# PostgreSQL allows 1,664 columns in a select list, and SQLite 2,000.
_MAX_SHARED_VALUES = 500
_EXCLUDE_KEYWORDS = {"duckdb": "EXCLUDE", "snowflake": "EXCLUDE", "bigquery": "EXCEPT", "spark": "EXCEPT"}


class QueryBuilder:
    """Collects the intermediate values of a query. Each is computed in the first stage after those that it reads."""

    def __init__(self, dialect: str) -> None:
        self.dialect = dialect
        self._names_by_sql: dict[str, str] = {}
        self._stages_by_name: dict[str, int] = {}

    def get_column(self, name: str) -> Sql:
        """Return a reference to a column of the scored table."""
        # SQLite would read an unqualified name that is missing as a string.
        return exp.Column(this=self._to_identifier(name), table=exp.to_identifier(_SOURCE_ALIAS))

    def define(self, value: Sql) -> Sql:
        """Return a reference to `value`, which the query computes once for each row."""
        name = self._names_by_sql.setdefault(self.render(value), f"_bq_value_{len(self._names_by_sql) + 1}")
        stage = 1 + max((self._stages_by_name.get(column.name, 0) for column in value.find_all(exp.Column)), default=0)
        self._stages_by_name[name] = stage
        return exp.column(name, f"_bq_stage_{stage}" if self.dialect == "postgres" else _SOURCE_ALIAS)

    def share(self, value: Sql) -> Sql:
        """Like define, but return `value` itself if the query has too many columns for another."""
        is_full = len(self._names_by_sql) >= _MAX_SHARED_VALUES and self.render(value) not in self._names_by_sql
        return value if is_full else self.define(value)

    def render(self, node: Sql) -> str:
        """Return the text of `node` in the dialect."""
        for extreme in node.find_all(exp.Greatest, exp.Least):
            # No argument is NULL. To apply another dialect's rule for NULL, sqlglot would repeat each argument.
            extreme.set("ignore_nulls", self.dialect in ("duckdb", "postgres", "spark"))
        text = node.sql(self.dialect, unsupported_level=ErrorLevel.RAISE)
        if self.dialect != "spark":
            return text
        # Spark substitutes a setting or an environment variable for ${...} before it parses, even between quotes.
        for identifier in node.find_all(exp.Identifier):
            if "${" in identifier.name:
                raise BayesqlError(f"Spark would read ${{ in a name as a variable; got {identifier.name}. Rename it.")
        return text.replace("${", r"$\{")

    def build_query(self, table: exp.Table, outputs: Mapping[str, Sql]) -> str:
        """Return a SELECT of the columns of `table`, and then `outputs`."""
        stages = defaultdict(list)
        for sql, name in self._names_by_sql.items():
            stages[self._stages_by_name[name]].append(f"{sql} AS {name}")
        output_names = [self.render(self._to_identifier(name)) for name in outputs]
        output_list = ", ".join(
            f"{self.render(value)} AS {name}" for name, value in zip(output_names, outputs.values(), strict=True)
        )
        # If the table has a column with one of these names, every database reports that name as ambiguous.
        added_names = [*output_names, *([] if self.dialect == "postgres" else self._stages_by_name)]
        guard = f"CROSS JOIN (SELECT {', '.join(f'0 AS {name}' for name in added_names)}) AS _bq_added"
        guard_condition = f"WHERE 0 IN ({', '.join(added_names)})"
        source = f"{self.render(table)} AS {_SOURCE_ALIAS} {guard}"

        # Without OFFSET, PostgreSQL and SQLite inline each value at every use.
        if self.dialect == "postgres":
            for stage, values in sorted(stages.items()):
                source += f"\nCROSS JOIN LATERAL (SELECT {', '.join(values)} OFFSET 0) AS _bq_stage_{stage}"
            return f"SELECT {_SOURCE_ALIAS}.*, {output_list}\nFROM {source}\n{guard_condition}"
        source += f" {guard_condition}"
        fence = " LIMIT -1 OFFSET 0" if self.dialect == "sqlite" else ""
        for _, values in sorted(stages.items()):
            source = f"(SELECT {_SOURCE_ALIAS}.*, {', '.join(values)}\nFROM {source}{fence}) AS {_SOURCE_ALIAS}"
        keyword = _EXCLUDE_KEYWORDS.get(self.dialect)
        exclusion = f" {keyword} ({', '.join(self._stages_by_name)})" if keyword else ""
        return f"SELECT {_SOURCE_ALIAS}.*{exclusion}, {output_list}\nFROM {source}"

    def _to_identifier(self, name: str) -> exp.Identifier:
        # Snowflake stores a name that was created without quotes in upper case.
        is_folded = self.dialect == "snowflake" and re.fullmatch(r"[a-z_][a-z0-9_]*", name)
        return exp.Identifier(this=name.upper() if is_folded else name, quoted=True)
