-- SQL fixes types before it runs, so read_data applies the rules to the head of the file, and has DuckDB's sniffer
-- confirm them on the rest. bayesql load applies them to the rows themselves: see profile.sql.

-- The sniffer's option for dates spelled like example.
CREATE OR REPLACE MACRO _bq_csv_build_date_option(rule, example, date_format) AS
    list_transform(list_transform(
        [_bq_csv_derive_format(example,
            coalesce(rule['convention'], CASE WHEN rule['name'] = 'zoned' THEN 'md' ELSE 'dy' END))],
        lambda _derived: CASE
            WHEN rule['name'] <> 'format' THEN _derived
            WHEN regexp_matches(date_format, '%-?[HI]') THEN date_format
            ELSE date_format || regexp_extract(_derived, '[ T,]+%[HI].*')
        END),
        lambda _spelling: CASE WHEN regexp_matches(_spelling, '%-?[HI]') THEN 'timestamp' ELSE 'date' END
            || 'format = ' || _bq_literal(_spelling)
    )[1];

-- The sniffer's options that confirm a rule on a column: '' for the default, NULL if it cannot read the spelling.
CREATE OR REPLACE MACRO _bq_csv_get_sniff_options(rule, col, date_format) AS
    CASE
        WHEN regexp_matches(col['joined'], '(?im)^(\+|-?inf)') THEN NULL
        WHEN rule['name'] = 'boolean' AND col['cells'][1] LIKE ' %' THEN NULL
        WHEN rule['name'] = 'grouped' THEN 'thousands = '','''
        WHEN rule['name'] = 'comma' THEN 'decimal_separator = '','''
            || CASE WHEN regexp_matches(col['joined'], '[.,]') THEN ', thousands = ''.''' ELSE '' END
        WHEN rule['name'] = 'formatted' THEN CASE
            WHEN col['units'] = ['%'] AND regexp_full_match(col['joined'], '[-\d\n%' || rule['convention'] || ']+')
            THEN 'thousands = ''%'', decimal_separator = ' || _bq_literal(rule['convention'])
        END
        WHEN rule['name'] IN ('date', 'format') OR rule['name'] = 'zoned' AND regexp_matches(col['example'], ' [-+]')
            THEN _bq_csv_build_date_option(rule, col['example'], date_format)
        ELSE ''
    END;

-- A column's rules that are worth confirming, each with its options. The sniffer applies thousands to its first
-- 2,048 rows only, so where the head has such a sign, the sniff is shallow: it stops there.
CREATE OR REPLACE MACRO _bq_csv_list_sniffs(col, date_format) AS
    list_transform(
        list_filter(col['rules'], lambda _needed: CASE
            WHEN _needed['name'] = 'formatted' THEN col['rules'][1]['name'] = 'formatted'
            WHEN _needed['name'] IN ('grouped', 'comma')
                THEN col['sniffed_type'] = 'VARCHAR' OR col['joined'] LIKE '%.%'
            ELSE _needed['name'] NOT IN ('date', 'format') OR col['example'] IS NOT NULL
        END),
        lambda _candidate: struct_insert(_candidate, sniff := {
            'options': _bq_csv_get_sniff_options(_candidate, col, date_format),
            'is_shallow': _candidate['name'] = 'formatted'
                OR _candidate['name'] = 'grouped' AND contains(col['joined'], ',')
                OR _candidate['name'] = 'comma' AND contains(col['joined'], '.')
        })
    );

CREATE OR REPLACE MACRO _bq_csv_needs_sniffs(col) AS
    col['sniffed_type'] IS NOT NULL AND len(col['rules']) > 0 AND NOT (
        col['rules'][1]['name'] IN ('boolean', 'integer', 'plain', 'iso')
        AND regexp_full_match(col['sniffed_type'], col['rules'][1]['sniffed_types'])
    );

-- The rules to keep, from those that the sniffer confirmed. With decimal commas it also accepts 00501 and +44, so
-- in a column of integers, it must accept the late comma as a thousands sign too.
CREATE OR REPLACE MACRO _bq_csv_keep_rules(col, confirmed, options) AS
    CASE
        WHEN confirmed[1]['name'] = 'comma' AND options['decimal'] IS NULL AND NOT regexp_matches(col['joined'], '[.,]')
            THEN []
        WHEN len(confirmed) = 0 AND col['given_type'] IS NOT NULL THEN col['rules']
        ELSE cast_to_type(confirmed, col['rules'])
    END;

-- The columns with only the rules that the sniffer confirms. Each distinct set of options costs a pass over the file.
-- types_without_na, from a sniff for which NA is text, shows the columns that hold NA below the head.
CREATE OR REPLACE MACRO _bq_csv_confirm_rules(layout, columns, options) AS
    list_transform(list_transform(list_transform(
        [list_transform(columns, lambda _tried:
            CASE WHEN _bq_csv_needs_sniffs(_tried) THEN _bq_csv_list_sniffs(_tried, options['date_format']) END
        )],
        lambda _sniffs: {
            'sniffs': _sniffs,
            'options': list_distinct(list_transform(flatten(_sniffs),
                lambda _one: CASE WHEN _one['sniff']['options'] <> '' THEN _one['sniff'] END))
        }),
        lambda _asked: struct_insert(
            _asked,
            types := list_transform(_asked['options'], lambda _extra: _bq_csv_sniff(_bq_csv_build_sniffer(
                layout['dialect'], layout['delimiter'], options['markers'],
                CASE WHEN _extra['is_shallow'] THEN 1 ELSE layout['sample_size'] END, _extra['options']
            ))['types']),
            types_without_na := CASE WHEN NOT (layout['is_from_r'] OR layout['is_complete']) THEN _bq_csv_sniff(
                _bq_csv_build_sniffer(
                    layout['dialect'], layout['delimiter'],
                    list_filter(options['markers'], lambda _not_na: _not_na <> 'NA'), 20480
                )
            )['types'] END
        )),
        lambda _result: list_transform(columns, lambda _checked, _nth: struct_update(
            _checked,
            has_na := _checked['has_na']
                OR (_checked['sniffed_type'] <> 'VARCHAR' AND _result['types_without_na'][_nth] = 'VARCHAR') IS TRUE,
            rules := CASE WHEN _result['sniffs'][_nth] IS NULL THEN _checked['rules'] ELSE _bq_csv_keep_rules(
                _checked,
                list_filter(_result['sniffs'][_nth], lambda _kept: _kept['sniff']['options'] IS NULL
                    OR regexp_full_match(
                    coalesce(
                        _result['types'][list_position(_result['options'], _kept['sniff'])][_nth],
                            _checked['sniffed_type']
                    ),
                    _kept['sniffed_types']
                )),
                options
            ) END
        ))
    )[1];
