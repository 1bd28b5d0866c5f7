-- The type rules. Each parser returns a trimmed cell's value, or NULL if the conversion would lose anything.

-- The rules in order of preference, and whether text matches each. In sql, {} is the cell. Rules of one type that
-- differ in convention read some cells differently. sniffed_types are the sniffer's results that agree with the rule.
CREATE OR REPLACE MACRO _bq_csv_list_rules(text, date_format) AS [
    _bq_csv_define_rule('boolean', 'BOOLEAN', NULL, 'BOOLEAN',
        '_bq_csv_parse_boolean({})', _bq_csv_parse_boolean(text)),
    _bq_csv_define_rule('integer', 'BIGINT', NULL, 'BIGINT',
        'TRY_CAST(_bq_csv_parse_integer({}) AS BIGINT)', TRY_CAST(_bq_csv_parse_integer(text) AS BIGINT)),
    _bq_csv_define_rule('huge', 'HUGEINT', NULL, 'BIGINT|HUGEINT',
        '_bq_csv_parse_integer({})', _bq_csv_parse_integer(text)),
    _bq_csv_define_rule('plain', 'DOUBLE', '.', 'BIGINT|DOUBLE',
        '_bq_csv_parse_double({})', _bq_csv_parse_double(replace(text, ',', '?'))),
    _bq_csv_define_rule('grouped', 'DOUBLE', '.', 'BIGINT|DOUBLE',
        '_bq_csv_parse_double({})', _bq_csv_parse_double(text)),
    _bq_csv_define_rule('comma', 'DOUBLE', ',', 'BIGINT|DOUBLE', '_bq_csv_parse_double(_bq_csv_swap_signs({}))',
        _bq_csv_parse_double(_bq_csv_swap_signs(text))),
    _bq_csv_define_rule('formatted', 'DOUBLE', '.', 'BIGINT|DOUBLE',
        '_bq_csv_parse_formatted({})', _bq_csv_parse_formatted(text)),
    _bq_csv_define_rule('formatted', 'DOUBLE', ',', 'BIGINT|DOUBLE', '_bq_csv_parse_formatted(_bq_csv_swap_signs({}))',
        _bq_csv_parse_formatted(_bq_csv_swap_signs(text))),
    _bq_csv_define_rule('format', 'TIMESTAMP', NULL, 'DATE|TIMESTAMP.*',
        '_bq_csv_parse_format({}, {format})', _bq_csv_parse_format(text, date_format)),
    _bq_csv_define_rule('iso', 'TIMESTAMP', NULL, 'DATE|TIMESTAMP',
        '_bq_csv_parse_iso({})', _bq_csv_parse_iso(text)),
    _bq_csv_define_rule('zoned', 'TIMESTAMPTZ', NULL, 'TIMESTAMP.*',
        '_bq_csv_parse_zoned({})', _bq_csv_parse_zoned(text)),
    _bq_csv_define_rule('date', 'TIMESTAMP', 'dmy', 'DATE|TIMESTAMP',
        '_bq_csv_parse_date({}, [''%d %m %y'', ''%d %m %Y''])', _bq_csv_parse_date(text, ['%d %m %y', '%d %m %Y'])),
    _bq_csv_define_rule('date', 'TIMESTAMP', 'mdy', 'DATE|TIMESTAMP',
        '_bq_csv_parse_date({}, [''%m %d %y'', ''%m %d %Y''])', _bq_csv_parse_date(text, ['%m %d %y', '%m %d %Y'])),
    _bq_csv_define_rule('date', 'TIMESTAMP', 'ymd', 'DATE|TIMESTAMP',
        '_bq_csv_parse_year_first({})', _bq_csv_parse_year_first(text)),
    _bq_csv_define_rule('date', 'TIMESTAMP', NULL, 'DATE|TIMESTAMP',
        '_bq_csv_parse_month_name({})', _bq_csv_parse_month_name(text)),
    _bq_csv_define_rule('time', 'TIME', NULL, 'TIME',
        '_bq_csv_parse_time({})', _bq_csv_parse_time(text))
];

CREATE OR REPLACE MACRO _bq_csv_define_rule(name, type, convention, sniffed_types, sql, value) AS {
    'name': name, 'type': type, 'convention': convention::VARCHAR, 'sniffed_types': sniffed_types, 'sql': sql::VARCHAR,
    'matches': value IS NOT NULL
};

-- Bit i is set if text matches rule i.
CREATE OR REPLACE MACRO _bq_csv_match_rules(text, date_format) AS
    list_sum(list_transform(
        _bq_csv_list_rules(text, date_format), lambda _tested, _bit: _tested['matches']::INTEGER << _bit
    ))::INTEGER;

-- What stands for a missing value in a column that is not text.
CREATE OR REPLACE MACRO _bq_csv_list_markers(nulls) AS
    list_concat(['', 'NA', 'N/A', 'n/a', '#N/A', 'NULL', 'null', 'NaN', 'nan', '.'], _bq_csv_list_nulls(nulls));

-- The option nulls as a list, since it may be a single string.
CREATE OR REPLACE MACRO _bq_csv_list_nulls(nulls) AS
    CASE WHEN typeof(nulls) = 'VARCHAR' THEN [nulls::VARCHAR] ELSE nulls::VARCHAR[] END;

CREATE OR REPLACE MACRO _bq_csv_parse_boolean(text) AS
    CASE WHEN regexp_full_match(text, '(?i)true|false|t|f|yes|no') THEN text::BOOLEAN END;

-- Digits after a zero are a code, and seven or more after a plus sign are a telephone number.
CREATE OR REPLACE MACRO _bq_csv_parse_integer(text) AS
    CASE WHEN regexp_full_match(text, '[-+]?0|-?[1-9]\d*|\+[1-9]\d{0,5}') THEN TRY_CAST(text AS HUGEINT) END;

-- Commas must be three digits apart, so that 1,5 is never 15. An integer may have 15 significant digits.
CREATE OR REPLACE MACRO _bq_csv_parse_double(text) AS
    CASE WHEN regexp_full_match(
        text,
        '(?i)-?[1-9]\d{0,14}0*|[-+]?(inf(inity)?|((0|[1-9]\d{0,5}|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?'
        || '|([1-9]\d*)?\.\d+)(e[-+]?\d{1,3})?|[1-9]\d*e-2)'
    ) THEN TRY_CAST(replace(text, ',', '') AS DOUBLE) END;

-- Swaps the points and commas, unless a dollar or pound sign leads: those go with a decimal point.
CREATE OR REPLACE MACRO _bq_csv_swap_signs(text) AS
    CASE WHEN NOT regexp_matches(text, '^\W?[$£]') THEN translate(text, ',.', '.,') END;

-- A number with a currency or percent sign, spaces or apostrophes between thousands, or brackets for minus.
CREATE OR REPLACE MACRO _bq_csv_parse_formatted(text) AS
    _bq_csv_parse_double(regexp_replace(regexp_replace(regexp_replace(
        regexp_replace(replace(text, '−', '-'), '\pZ?\p{Sc}\pZ?', ''),
        '[\pZ''’](\d{3})\b', '\1', 'g'), '^\((.*)\)$|^(\d.*)-$', '-\1\2'), '\pZ?%$', 'e-2'
    ));

CREATE OR REPLACE MACRO _bq_csv_get_unit(text) AS regexp_extract(text, '[%\p{Sc}]');

CREATE OR REPLACE MACRO _bq_csv_parse_iso(text) AS
    CASE WHEN regexp_full_match(text, '\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?)?')
        THEN TRY_CAST(text AS TIMESTAMP)
    END;

CREATE OR REPLACE MACRO _bq_csv_parse_zoned(text) AS
    TRY_CAST(nullif(regexp_replace(regexp_replace(
        regexp_extract(text, '^\d{4}-\d\d-\d\d[ T]\d\d:\d\d(:\d\d(\.\d+)?)? ?(Z|UTC|[-+]\d\d(:?\d\d)?)$'),
        '^(.{16}) ?([-+ZU])', '\1:00\2'), ' ?(Z|UTC)$| ([-+])', '\2'
    ) || CASE WHEN regexp_matches(text, '[ZC]$') THEN '+00' ELSE '' END, '') AS TIMESTAMPTZ);

CREATE OR REPLACE MACRO _bq_csv_parse_time(text) AS
    CASE WHEN contains(text, ':')
        THEN try_strptime(text, ['%H:%M', '%H:%M:%S', '%H:%M:%S.%f', '%I:%M %p', '%I:%M:%S %p', '%I:%M%p'])::TIME
    END;

CREATE OR REPLACE MACRO _bq_csv_strip_time(text) AS regexp_replace(text, '(,? |T)\d\d?:\d\d.*', '');

-- The date plus the time of day with which text ends, if any.
CREATE OR REPLACE MACRO _bq_csv_add_time(date, text) AS
    date::DATE + CASE WHEN contains(text, ':')
        THEN _bq_csv_parse_time(regexp_extract(text, '[ T](\d\d?:\d\d.*)', 1)) ELSE TIME '00:00'
    END;

CREATE OR REPLACE MACRO _bq_csv_parse_format(text, date_format) AS
    CASE WHEN regexp_matches(text, '\d') THEN coalesce(
        try_strptime(text, date_format)::TIMESTAMP,
            _bq_csv_add_time(try_strptime(_bq_csv_strip_time(text), date_format), text)
    ) END;

-- A date that ends in its year. Two-digit years from 40 to 68 do not match: strptime would put them in the future.
CREATE OR REPLACE MACRO _bq_csv_parse_date(text, formats) AS
    CASE WHEN regexp_full_match(
        _bq_csv_strip_time(text),
        '(\d\d?[-/.]\d\d?[-/.]|(\d\d?[- ]\pL+|\pL+[- ]\d\d?),?[- ])[12]\d{3}'
        || '|(\d\d?/\d\d?/|\d\d[-.]\d\d[-.]|\d\d?-\pL+-)([0-37-9]\d|69)'
    ) THEN _bq_csv_add_time(try_strptime(regexp_replace(_bq_csv_strip_time(text), '[-/., ]+', ' ', 'g'), formats),
        text) END;

CREATE OR REPLACE MACRO _bq_csv_parse_month_name(text) AS
    _bq_csv_parse_date(text, ['%d %b %y', '%d %b %Y', '%d %B %Y', '%b %d %Y', '%B %d %Y']);

CREATE OR REPLACE MACRO _bq_csv_parse_year_first(text) AS
    CASE WHEN regexp_matches(text, '^([12]\d{3}[-/.]\d\d?[-/.]\d\d?|\d\d[-/.]\d\d[-/.]\d\d)([ T,]|$)')
        THEN _bq_csv_add_time(try_strptime(translate(_bq_csv_strip_time(text), '-/.', '   '), ['%y %m %d', '%Y %m %d']),
            text)
    END;
