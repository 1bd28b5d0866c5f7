"""The functions of dates, times and intervals that are translated to Spark, in the format of functions.py.

Spark's date_trunc and date_format pass a TIMESTAMP_NTZ through the session's time zone, which moves a time in a
daylight saving gap. So they are not used.
"""

from bayesql.spark.functions import Template, format_template_text
from bayesql.spark.patterns import convert_strptime_format, split_time_format
from bayesql.spark.syntax import UnsupportedError
from bayesql.spark.values import Expression, localize_timestamp

MICROS_PER_DAY = 86_400_000_000
_MICROS_PER_UNIT = {
    "hour": 3_600_000_000,
    "minute": 60_000_000,
    "second": 1_000_000,
    "millisecond": 1000,
    "microsecond": 1,
}
_MONTHS_PER_UNIT = {"year": 12, "quarter": 3, "month": 1}
_EPOCH = "TIMESTAMP_NTZ '1970-01-01 00:00:00'"
_DAY_NAMES = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
_MONTH_NAMES = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
]

# The fields of a local time {0}, by DuckDB's names for them.
_FIELDS = {
    "year": "year({0})",
    "isoyear": "extract(YEAROFWEEK FROM {0})",
    "decade": "year({0}) div 10",
    "quarter": "quarter({0})",
    "month": "month({0})",
    "week|weekofyear": "weekofyear({0})",
    "day|dayofmonth": "day({0})",
    "dayofweek|weekday": "dayofweek({0}) - 1",
    "isodow": "weekday({0}) + 1",
    "dayofyear": "dayofyear({0})",
    "hour": "hour({0})",
    "minute": "minute({0})",
    "second": "second({0})",
    "millisecond": "floor(extract(SECOND FROM {0}) * 1000)",
    "microsecond": "floor(extract(SECOND FROM {0}) * 1000000)",
}
_FIELD_ABBREVIATIONS = {"dow": "dayofweek|weekday", "doy": "dayofyear"}
_DAY_NAME = f"elt(weekday({{0}}) + 1, {', '.join(map(repr, _DAY_NAMES))})"
_MONTH_NAME = f"elt(month({{0}}), {', '.join(map(repr, _MONTH_NAMES))})"
# For each numeric strftime specifier, its value and its width.
_STRFTIME_NUMBERS = {
    "Y": (_FIELDS["year"], 4),
    "y": ("year({0}) % 100", 2),
    "G": (_FIELDS["isoyear"], 4),
    "m": (_FIELDS["month"], 2),
    "V": (_FIELDS["week|weekofyear"], 2),
    "d": (_FIELDS["day|dayofmonth"], 2),
    "j": (_FIELDS["dayofyear"], 3),
    "w": (_FIELDS["dayofweek|weekday"], 1),
    "u": (_FIELDS["isodow"], 1),
    "H": (_FIELDS["hour"], 2),
    "I": ("(hour({0}) + 11) % 12 + 1", 2),
    "M": (_FIELDS["minute"], 2),
    "S": (_FIELDS["second"], 2),
    "f": (_FIELDS["microsecond"] + " % 1000000", 6),
}
_STRFTIME_SPECIFIERS = {
    **{f"%{key}": f"lpad(string({value}), {width}, '0')" for key, (value, width) in _STRFTIME_NUMBERS.items()},
    **{f"%-{key}": f"string({_STRFTIME_NUMBERS[key][0]})" for key in "mdHI"},
    "%A": _DAY_NAME,
    "%a": f"left({_DAY_NAME}, 3)",
    "%B": _MONTH_NAME,
    "%b": f"left({_MONTH_NAME}, 3)",
    "%p": "IF(hour({0}) < 12, 'AM', 'PM')",
    "%%": "'%'",
}


def format_epoch_micros(timestamp: str) -> str:
    """Return Spark SQL for the microseconds from 1970 to a TIMESTAMP_NTZ."""
    return f"bigint(CAST({timestamp} - {_EPOCH} AS DECIMAL(19, 6)) * 1000000)"


def _format_interval(null_test: str, months: str = "0", days: str = "0", micros: str = "0") -> str:
    fields = f"'months', bigint({months}), 'days', bigint({days}), 'micros', bigint({micros})"
    return f"IF({null_test} IS NULL, NULL, named_struct({fields}))"


def _format_floor_division(dividend: str, divisor: int) -> str:
    return f"(({dividend} - pmod({dividend}, {divisor})) div {divisor})"


def _format_calendar_sum(time: str, interval: str, sign: str) -> str:
    return f"timestampadd(DAY, {sign}{interval}.days, timestampadd(MONTH, {sign}{interval}.months, {time}))"


def _format_local_sum(timestamp: str, interval: str, sign: str = "") -> str:
    return f"timestampadd(MICROSECOND, {sign}{interval}.micros, {_format_calendar_sum(timestamp, interval, sign)})"


def _format_instant_sum(instant: str, interval: str, sign: str = "") -> str:
    """Return the sum of an instant and an interval. DuckDB adds the microseconds of a negative interval first."""
    months, days, micros = (f"{sign}{interval}.{field}" for field in ("months", "days", "micros"))
    forward = f"timestamp_micros(unix_micros({_format_calendar_sum(instant, interval, sign)}) + {micros})"
    backward = _format_calendar_sum(f"timestamp_micros(unix_micros({instant}) + {micros})", interval, sign)
    return f"IF(least({months}, {days}, {micros}) < 0, {backward}, {forward})"


def _format_local_difference() -> str:
    micros = f"({format_epoch_micros('{0}')} - {format_epoch_micros('{1}')})"
    return _format_interval(micros, days=f"{micros} div {MICROS_PER_DAY}", micros=f"{micros} % {MICROS_PER_DAY}")


def _format_interval_seconds(interval: str) -> str:
    # A year counts as 365.25 days, and any further month as 30.
    days = f"({interval}.months div 12 * 365.25 + {interval}.months % 12 * 30 + {interval}.days)"
    return f"double({days}) * 86400 + {interval}.micros / 1e6"


def _format_truncation(unit: str, timestamp: str) -> str:
    if unit in _MICROS_PER_UNIT:
        return (
            f"timestampadd(MICROSECOND, -pmod({format_epoch_micros(timestamp)}, {_MICROS_PER_UNIT[unit]}), {timestamp})"
        )
    date = f"CAST({timestamp} AS DATE)"
    return f"CAST({date if unit == 'day' else f"trunc({date}, '{unit}')"} AS TIMESTAMP_NTZ)"


def _format_instant_truncation(unit: str, instant: str) -> str:
    local_time = f"CAST({instant} AS TIMESTAMP_NTZ)"
    if unit in _MICROS_PER_UNIT and unit != "hour":
        excess = f"pmod({format_epoch_micros(local_time)}, {_MICROS_PER_UNIT[unit]})"
        return f"timestamp_micros(unix_micros({instant}) - {excess})"
    return localize_timestamp(_format_truncation(unit, local_time))


def _format_boundary_count(unit: str) -> str:
    """Return the template of date_diff, which counts the boundaries of `unit` between the times {1} and {2}."""
    days = "datediff(CAST({2} AS DATE), CAST({1} AS DATE))"
    if unit in ("day", "week"):
        return days if unit == "day" else f"{days} div 7"
    if unit in _MONTHS_PER_UNIT:
        end, start = (
            f"(year({time}) * 12 + month({time}) - 1) div {_MONTHS_PER_UNIT[unit]}" for time in ("{2}", "{1}")
        )
    else:
        end, start = (
            _format_floor_division(format_epoch_micros(time), _MICROS_PER_UNIT[unit]) for time in ("{2}", "{1}")
        )
    return f"{end} - {start}"


def _format_instant_boundary_count(unit: str) -> str:
    end, start = (f"unix_micros({_format_instant_truncation(unit, time)})" for time in ("{2}", "{1}"))
    return f"({end} - {start}) div {_MICROS_PER_UNIT[unit]}"


def _build_strftime(_time: Expression, time_format: Expression) -> str:
    pieces = []
    for token in split_time_format(time_format.evaluate()):
        if token.startswith("%") and token not in _STRFTIME_SPECIFIERS:
            raise UnsupportedError(f"The strftime specifier {token}")
        pieces.append(_STRFTIME_SPECIFIERS.get(token) or format_template_text(token))
    return f"IF({{0}} IS NULL, NULL, concat({', '.join(pieces)}))"


def _build_strptime(_text: Expression, time_format: Expression) -> str:
    return f"to_timestamp_ntz({{0}}, {format_template_text(convert_strptime_format(time_format.evaluate()))})"


_UNITS = (*_MONTHS_PER_UNIT, "week", "day", *_MICROS_PER_UNIT)
_DATE_PARTS = {name: names for names in _FIELDS for name in names.split("|")} | _FIELD_ABBREVIATIONS
_EPOCH_SECONDS = {
    "timestamp": f"{format_epoch_micros('{0}')} / 1e6",
    "timestamptz": "unix_micros({0}) / 1e6",
    "interval": _format_interval_seconds("{0}"),
}

DATETIME_FUNCTIONS: dict[str, Template] = {
    "+|date_add(date, count)": "date_add({0}, int({1}))",
    "+(count, date)": "date_add({1}, int({0}))",
    "-(date, count)": "date_sub({0}, int({1}))",
    "-(date, date)": "datediff({0}, {1})",
    "-(timestamp, timestamp)": _format_local_difference(),
    "+|date_add(timestamp, interval)": _format_local_sum("{0}", "{1}"),
    "+(interval, timestamp)": _format_local_sum("{1}", "{0}"),
    "-(timestamp, interval)": _format_local_sum("{0}", "{1}", "-"),
    "+|date_add(timestamptz, interval)": _format_instant_sum("{0}", "{1}"),
    "-(timestamptz, interval)": _format_instant_sum("{0}", "{1}", "-"),
    "*(interval, count)": _format_interval("{0}.days + {1}", "{0}.months * {1}", "{0}.days * {1}", "{0}.micros * {1}"),
    "*(count, interval)": _format_interval("{1}.days + {0}", "{1}.months * {0}", "{1}.days * {0}", "{1}.micros * {0}"),
    "to_years(count)": _format_interval("{0}", months="{0} * 12"),
    "to_months(count)": _format_interval("{0}", months="{0}"),
    "to_weeks(count)": _format_interval("{0}", days="{0} * 7"),
    "to_days(count)": _format_interval("{0}", days="{0}"),
    "to_hours(count)": _format_interval("{0}", micros="{0} * 3600000000"),
    "to_minutes(count)": _format_interval("{0}", micros="{0} * 60000000"),
    "to_seconds(seconds)": _format_interval("{0}", micros="rint({0} * 1e6)"),
    **{f"{names}(local_time)": field for names, field in _FIELDS.items()},
    **{
        f"date_part|datepart('{part}', local_time)": _FIELDS[names].replace("{0}", "{1}")
        for part, names in _DATE_PARTS.items()
    },
    **{f"epoch({kind})": seconds for kind, seconds in _EPOCH_SECONDS.items()},
    **{
        f"date_part|datepart('epoch', {kind})": seconds.replace("{0}", "{1}")
        for kind, seconds in _EPOCH_SECONDS.items()
    },
    "date_part|datepart('day', interval)": "{1}.days",
    "epoch_us(timestamp)": format_epoch_micros("{0}"),
    "epoch_us(timestamptz)": "unix_micros({0})",
    "epoch_ms(count)": f"timestampadd(MILLISECOND, {{0}}, {_EPOCH})",
    "to_timestamp(seconds)": "timestamp_micros(bigint(rint({0} * 1e6)))",
    "dayname(local_time)": _DAY_NAME,
    "monthname(local_time)": _MONTH_NAME,
    "last_day(local_time)": "last_day({0})",
    "make_date(count, count, count)": "make_date(int({0}), int({1}), int({2}))",
    **{f"date_trunc|datetrunc('{unit}', timestamp)": _format_truncation(unit, "{1}") for unit in _UNITS},
    **{f"date_trunc|datetrunc('{unit}', timestamptz)": _format_instant_truncation(unit, "{1}") for unit in _UNITS},
    **{f"date_diff|datediff('{unit}', timestamp, timestamp)": _format_boundary_count(unit) for unit in _UNITS},
    **{
        f"date_diff|datediff('{unit}', timestamptz, timestamptz)": (
            _format_instant_boundary_count(unit) if unit in _MICROS_PER_UNIT else _format_boundary_count(unit)
        )
        for unit in _UNITS
        if unit != "week"
    },
    "strftime(local_time, strftime_format)": _build_strftime,
    "strptime(time_text, strptime_format)": _build_strptime,
}
