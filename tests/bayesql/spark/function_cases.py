"""Generates the differential test's calls from the function tables, so that no entry can go untested."""

from dataclasses import dataclass
from itertools import product

from bayesql.spark import overloads
from bayesql.spark.values import CASTS


def _list_values(sql_type, values):
    """Return a column of edge values, and NULL, as its type and its values in SQL."""
    return sql_type, [*(f"CAST({value} AS {sql_type})" for value in values), f"CAST(NULL AS {sql_type})"]


def _quote_all(*texts):
    return ["'" + text.replace("'", "''") + "'" for text in texts]


# New York skipped 02:30 on 2013-03-10, and had 01:30 twice on 2013-11-03.
_TIMES = (
    "2024-01-08 00:00:00", "2024-01-07 23:59:59.999999", "2020-02-29 12:30:45.5", "2021-01-31 07:05:00",
    "2021-01-03 13:00:00", "1969-12-31 23:30:00.25", "2013-03-10 02:30:00", "2013-03-09 02:30:00",
    "2013-11-03 01:30:00", "1900-03-01 00:00:01",
)  # fmt: skip
_INSTANTS = (
    "2024-01-08 04:59:59.999999", "2020-02-29 17:30:45.5", "2021-02-01 03:05:00", "1969-12-31 23:30:00.25",
    "2013-03-09 07:30:00", "2013-03-10 07:00:00", "2013-11-03 05:30:00", "2013-11-03 06:30:00", "2013-11-02 05:30:00",
    "2013-03-11 06:30:00", "2013-11-04 06:30:00",
)  # fmt: skip
_NUMBER_TEXTS = (
    "0", "-7", " +12 ", "2.5", "-2.5", "2.49", ".5", "5.", "300", "99999999999999999999", "", "abc", "1d", "1,000",
    "1 2", "2020-01-01", "true", "N", "Yes", "1",
)  # fmt: skip
_TIME_TEXTS = (
    "2024-01-08", "2024-1-8", " 2024-01-08 ", "2024-01-08 07:05", "2024-01-08T07:05:09.1234567", "2023-02-29",
    "2024-13-01", "2013-03-10 02:30:00", "2024", "2024-01", "20240108", "", "today",
)  # fmt: skip

COLUMNS = {
    "boolean": _list_values("BOOLEAN", ["true", "false"]),
    "tinyint": _list_values("TINYINT", [0, -1, 100]),
    "integer": _list_values("INTEGER", [0, 1, -2, 7, -15, 2147483647]),
    "bigint": _list_values("BIGINT", [0, 3, -7, 2**53 + 1]),
    "count": _list_values("INTEGER", [0, 1, 2, 3, 13, -1, -2, -7]),
    "decimal": _list_values("DECIMAL(9, 3)", [0, 0.5, 1.005, 2.5, -2.5, -0.125, 7.5, 99999.995]),
    "float": _list_values("FLOAT", _quote_all("0", "0.1", "-2.5", "nan")),
    "double": _list_values(
        "DOUBLE",
        _quote_all("0", "-0.0", "1", "-1", "0.5", "-0.3", "1.005", "2.5", "-3.5", "1000",
                   "536870912", "1e300", "inf", "-inf", "nan"),
    ),
    "finite": _list_values("DOUBLE", [0, 1, 2, 4, 10, -0.25]),
    "seconds": _list_values("DOUBLE", [0, 1.5, -0.25, 1704672000.123456]),
    "text": _list_values(
        "VARCHAR",
        _quote_all("", "a", "abcab", " a b\u00a0", "\tA1,b22,,c\n", "a%", "_", "a\\b",
                   "ßﬁİΣ\u1fb3é", "😀x.y", "${env:HOME}'"),
    ),
    "number_text": _list_values("VARCHAR", _quote_all(*_NUMBER_TEXTS)),
    "float_text": _list_values("VARCHAR", _quote_all(*_NUMBER_TEXTS, "1e3", "-1.5E-2", "inf", "-Infinity", "NaN")),
    "time_text": _list_values("VARCHAR", _quote_all(*_TIME_TEXTS)),
    "formatted_time": _list_values("VARCHAR", _quote_all("2024-01-08", "2024-1-8", "20240108", "8/1/2024 7:05:09")),
    "date": _list_values("DATE", _quote_all(*dict.fromkeys(time[:10] for time in _TIMES), "1000-01-01")),
    "timestamp": _list_values("TIMESTAMP", _quote_all(*_TIMES)),
    "timestamptz": _list_values("TIMESTAMPTZ", _quote_all(*(f"{time}+00" for time in _INSTANTS))),
    "integer_list": _list_values("INTEGER[]", ["[]", "[NULL]", "[7, NULL, 1, -2]"]),
    "text_list": _list_values("VARCHAR[]", ["[]", "[NULL]", "['b', NULL, '', 'a']"]),
    "map": _list_values("MAP(INTEGER, VARCHAR)", ["MAP {}", "MAP {7: 'a', 1: NULL}"]),
}  # fmt: skip

_REGEXES = (
    "a", "^a.", "b$", "c$", r"(\d+),(b)?", r"\s\S", r"\bb\b", r"[^a-b\s&]+?", r"(a|ab)(c|bcd)?", r"x\.y", r"\w{2,}",
    ".x",
)  # fmt: skip
_INTERVALS = ("1 day", "24 hours", "-13 months", "1 month 2 days 00:00:01.5", "-1 day -02:00:00")

# For each kind of parameter, its test arguments: the name of one of COLUMNS, or a constant in SQL.
ARGUMENTS = {
    "any": ["integer", "text"],
    "common": ["count", "decimal"],
    "sort_key": ["nullif(id * 37 % 101, 74)"],  # no ties, which either engine may break as it likes
    "comparable": ["integer", "double", "text", "date", "timestamptz"],
    "default": ["1.5"],
    "element": ["integer"],
    "number": ["tinyint", "bigint", "decimal", "float", "double"],
    "boolean": ["boolean"],
    "condition": ["boolean", "integer"],
    "integer": ["integer", "bigint"],
    "count": ["count"],
    "decimal": ["decimal"],
    "real": ["integer", "finite"],
    "double": ["double"],
    "finite": ["finite"],
    "seconds": ["seconds"],
    "text": ["text"],
    "time_text": ["formatted_time"],
    "printable": ["text", "decimal", "timestamp"],
    "date": ["date"],
    "timestamp": ["timestamp", "date"],
    "timestamptz": ["timestamptz"],
    "local_time": ["timestamp", "date", "timestamptz"],
    "interval": [f"INTERVAL '{interval}'" for interval in _INTERVALS],
    "duration": ["INTERVAL 30 DAY", "INTERVAL 1 MONTH", "INTERVAL 1 HOUR"],
    "list": ["integer_list"],
    "scalar_list": ["integer_list", "text_list"],
    "text_list": ["text_list", "integer_list"],
    "map": ["map"],
    "digits": ["2", "0", "-1"],
    "group": ["0", "1"],
    "position": ["2"],
    "fraction": ["0", "0.6", "0.28", "1"],
    "constant_text": _quote_all(",", "", "ab", ".", "\\"),
    "like_pattern": _quote_all("a!%", "%!_", "_\\_"),
    "escape": ["'!'"],
    "regex": _quote_all(*_REGEXES, r"^\s*"),
    "nonempty_regex": _quote_all(*_REGEXES),
    "replacement": _quote_all("", r"<\0$1\\2>"),
    "strftime_format": _quote_all("%Y-%m-%d %H:%M:%S.%f", "{%y} %G-%V-%u %j %w %I%p %%", "%A %a %B %b %-d/%-m %-H %-I"),
    "strptime_format": _quote_all("%Y-%m-%d", "%Y%m%d", "%d/%m/%Y %H:%M:%S"),
}  # fmt: skip
_MIXED_PAIRS = [{"integer", "double"}, {"date", "timestamptz"}]
_CAST_TYPES = {
    "boolean": ["BOOLEAN"],
    "integer": ["TINYINT", "BIGINT"],
    "decimal": ["DECIMAL(5, 2)"],
    "float": ["FLOAT", "DOUBLE"],
    "text": ["VARCHAR"],
    "date": ["DATE"],
    "timestamp": ["TIMESTAMP"],
    "timestamptz": ["TIMESTAMPTZ"],
}
_CAST_SOURCES = {"integer": ["bigint"], "float": ["float", "double"]}
_CAST_TEXTS = {"float": "float_text", "date": "time_text", "timestamp": "time_text"}


@dataclass(frozen=True)
class Case:
    """An expression in which x0, x1, ... take every combination of the values of `columns`."""

    entry: str
    expression: str
    columns: tuple[str, ...]


def list_call_cases(table):
    """Yield calls of each name of each overload. Later names, and later types of a variadic call, get fewer."""
    for overload in table:
        kinds = [*overload.parameters, *overload.parameters[-1:] * overload.is_variadic]
        combinations = list(product(*(ARGUMENTS.get(kind, [kind]) for kind in kinds)))
        if len(kinds) > 2 and set(kinds) <= {"comparable", "printable"}:
            combinations = [arguments for arguments in combinations if len(set(arguments)) == 1]
        elif kinds.count("comparable") == 2:
            combinations = [pair for pair in combinations if len(set(pair)) == 1 or set(pair) in _MIXED_PAIRS]
        for index, name in enumerate(overload.names):
            for arguments in combinations[:1] if index else combinations:
                columns = [argument for argument in arguments if argument in COLUMNS]
                names = (f"x{number}" for number in range(len(columns)))
                texts = [next(names) if argument in COLUMNS else argument for argument in arguments]
                entry = f"{name}({', '.join(overload.parameters)})"
                yield Case(entry, overloads.format_duckdb_call(name, texts), tuple(columns))


def list_cast_cases():
    """Yield a CAST and a TRY_CAST case for each pair of type families in CASTS."""
    for source, target in CASTS:
        columns = _CAST_SOURCES.get(source) or [_CAST_TEXTS.get(target, "number_text") if source == "text" else source]
        for column, sql_type, keyword in product(columns, _CAST_TYPES[target], ("CAST", "TRY_CAST")):
            yield Case(f"cast({source}, {target})", f"{keyword}(x0 AS {sql_type})", (column,))
