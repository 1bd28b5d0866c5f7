-- ISO 8601 periods, as R's xts reads them. A constant period is parsed once, when the query is planned.

-- The first instant that one side of a period names, and the first after it. NULL if it is malformed.
-- A time of day is placed on 1970-01-01.
CREATE OR REPLACE MACRO _bq_period_parse_bound(text) AS
    list_transform(
        list_transform(
            [regexp_extract(
                regexp_replace(text, '^T', '1970-01-01T'),
                '^(\d{4})(?:-?(\d\d)(?:-?(\d\d)'
                || '(?:[T ]([01]\d|2[0-3])(?::?([0-5]\d)(?::?([0-5]\d)(?:\.(\d{1,6}))?)?)?)?)?)?$',
                ['year', 'month', 'day', 'hour', 'minute', 'second', 'fraction']
            )],
            lambda _part: {
                'first': TRY_CAST(
                    nullif(_part['year'], '') || '-' || coalesce(nullif(_part['month'], ''), '01') || '-'
                    || coalesce(nullif(_part['day'], ''), '01') || ' ' || lpad(_part['hour'], 2, '0') || ':'
                    || lpad(_part['minute'], 2, '0') || ':' || lpad(_part['second'], 2, '0') || '.'
                    || _part['fraction'] || '0'
                    AS TIMESTAMP
                ),
                'length': CASE
                    WHEN _part['month'] = '' THEN to_years(1)
                    WHEN _part['day'] = '' THEN to_months(1)
                    WHEN _part['hour'] = '' THEN to_days(1)
                    WHEN _part['minute'] = '' THEN to_hours(1)
                    WHEN _part['second'] = '' THEN to_minutes(1)
                    ELSE to_microseconds((10 ** (6 - length(_part['fraction'])))::BIGINT)
                END
            }
        ),
        lambda _side: [_side['first'], _side['first'] + _side['length']]
    )[1];

CREATE OR REPLACE MACRO _bq_period_is_daily(period) AS regexp_matches(period, '^\s*(/|::)?\s*T');

-- The period's first instant, and the first after it. An open side is infinite, and a bad period NULL.
-- It raises no error, since that would stop a constant period from folding.
CREATE OR REPLACE MACRO _bq_period_parse(period) AS
    list_transform(
        [list_transform(regexp_split_to_array(period, '/|::'), lambda _text: CASE
            WHEN trim(_text) = '' AND trim(period) <> '' THEN ['-infinity'::TIMESTAMP, 'infinity'::TIMESTAMP]
            WHEN starts_with(trim(_text), 'T') = _bq_period_is_daily(period) THEN _bq_period_parse_bound(trim(_text))
        END)],
        lambda _sides: CASE WHEN len(_sides) <= 2 AND (_sides[1][1] < _sides[-1][2] OR _bq_period_is_daily(period))
            AND _sides[1][1] IS NOT NULL AND _sides[-1][2] IS NOT NULL
            THEN [_sides[1][1], _sides[-1][2]]
        END
    )[1];

-- A cast rounds nanoseconds, which would carry the last of them into the next period.
CREATE OR REPLACE MACRO _bq_period_to_timestamp(ts) AS
    CASE WHEN typeof(ts) = 'TIMESTAMP_NS'
        THEN ts::TIMESTAMP - to_microseconds((ts::TIMESTAMP::TIMESTAMP_NS > ts::TIMESTAMP_NS)::INTEGER)
        ELSE ts::TIMESTAMP
    END;

CREATE OR REPLACE MACRO _bq_period_contains_time(instant, bounds) AS
    list_transform([{'at': DATE '1970-01-01' + instant::TIME, 'bounds': bounds}], lambda _day: CASE
        WHEN _day['bounds'][1] < _day['bounds'][2]
        THEN _day['at'] >= _day['bounds'][1] AND _day['at'] < _day['bounds'][2]
        ELSE _day['at'] >= _day['bounds'][1] OR _day['at'] < _day['bounds'][2]
    END)[1];

-- Whether a date or timestamp falls in a period such as '2010-03', '2010-03-01/' or '2010-02-26/2010-03-01'.
-- Each side covers the whole of its last unit, so '/2010-03' runs to the end of March. 'T09:00/T16:59' picks those
-- hours of every day, and may run past midnight. A timestamp with a time zone is read in the session's zone.
-- Returns: BOOLEAN; NULL if either argument is.
-- Example: SELECT in_period(TIMESTAMP '2010-03-31 23:59:59', '2010-02-26/2010-03')
CREATE OR REPLACE MACRO in_period(ts, period) AS
    -- With a constant period this folds to two comparisons, which lets a scan skip row groups.
    CASE
        WHEN period IS NOT NULL AND _bq_period_parse(period) IS NULL THEN _bq_raise(
            'in_period: period must be a real date or time, or two in order around a slash; got ' || _bq_literal(period)
            || '. Write it like ''2010-03'', ''2010-03-01/'', ''2010-02-26/2010-03-01 12:30'' or ''T09:00/T16:59''.'
        )
        WHEN _bq_period_is_daily(period)
            THEN _bq_period_contains_time(_bq_period_to_timestamp(ts), _bq_period_parse(period))
        ELSE _bq_period_to_timestamp(ts) >= _bq_period_parse(period)[1]
            AND _bq_period_to_timestamp(ts) < _bq_period_parse(period)[2]
    END;
