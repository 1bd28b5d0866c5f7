-- Chooses each column's rule: the first that all its cells match. options is a STRUCT of read_data's arguments.

CREATE OR REPLACE MACRO _bq_csv_check_options(decimal_sign, date_format, nulls, types, total_row) AS {
    'decimal': _bq_check('read_data', decimal_sign, decimal_sign IN ('.', ','),
        'decimal must be ''.'' or '',''')::VARCHAR,
    'date_format': date_format::VARCHAR,
    'rules': _bq_csv_list_rules(NULL::VARCHAR, '%Y'),
    'nulls': _bq_csv_list_nulls(nulls),
    'markers': _bq_csv_list_markers(nulls),
    'types': list_transform(map_entries(coalesce(types::MAP(VARCHAR, VARCHAR), MAP {})), lambda _given: {
        'name': _given['key'],
        'type': _bq_check_choice(
            'read_data', 'each type', upper(_given['value']),
            ['VARCHAR', 'DOUBLE', 'BIGINT', 'BOOLEAN', 'DATE', 'TIMESTAMP', 'TIMESTAMPTZ', 'TIME']
        )
    }),
    'total_row': CASE WHEN total_row IS NOT NULL
        THEN _bq_check_choice('read_data', 'total_row', total_row::VARCHAR, ['skip', 'keep']) END
};

-- Whether a rule can give the requested type, if there is one, and agrees with decimal and date_format.
CREATE OR REPLACE MACRO _bq_csv_is_allowed(rule, given_type, options) AS
    CASE
        WHEN given_type IN ('BIGINT', 'DOUBLE') THEN rule['name'] = 'formatted'
        WHEN given_type = 'DATE' THEN rule['type'] = 'TIMESTAMP'
        ELSE starts_with(given_type, rule['type']) IS NOT false
            AND (rule['type'] <> 'TIME' OR given_type IS NULL OR given_type = 'TIME')
    END AND CASE
        WHEN rule['convention'] IS NULL THEN rule['name'] <> 'format' OR options['date_format'] IS NOT NULL
        WHEN rule['type'] = 'DOUBLE' THEN rule['convention'] = options['decimal']
        ELSE rule['convention'] = regexp_replace(replace(options['date_format'], '%Y', '%y'), '[^dmy]', '', 'g')
    END IS NOT false;

-- Of the allowed rules, those that fit a column. A given type keeps one, which fails at the value that does not match.
CREATE OR REPLACE MACRO _bq_csv_filter_rules(col, allowed) AS
    list_filter(allowed, lambda _tested, _rank: CASE
        WHEN col['given_type'] IS NOT NULL
            THEN _tested['matches']
                OR _rank = 1 AND list_bool_or(list_transform(allowed, lambda _a: _a['matches'])) IS NOT TRUE
        WHEN col['mask'] IS NULL THEN col['sniffed_type'] <> 'VARCHAR'
        -- F alone may be a sex, and Infinity a word.
        ELSE _tested['matches'] AND len(col['units']) <= 1
            AND NOT regexp_full_match(col['joined'], '(?i)f|(\n?inf(inity)?)+')
    END);

-- Adds to a column its distinct values, its given type, the rules that it may take, and those that all values match.
CREATE OR REPLACE MACRO _bq_csv_match_columns(columns, options, date_format) AS
    list_transform(list_transform(list_transform(
        columns,
        lambda _raw: struct_insert(
            _raw,
            is_blank := list_has_all(['', 'NA', ' NA'], _raw['cells']),
            has_na := list_has_any(_raw['cells'], ['NA', ' NA']),
            "values" := list_filter(
                list_distinct(list_transform(_raw['cells'], lambda _cell: trim(_cell))),
                lambda _value: NOT list_contains(options['markers'], _value)
                    AND NOT (options['total_row'] IS NOT DISTINCT FROM 'skip' AND _bq_csv_is_total_label(_value))
            ),
            given_type := list_filter(options['types'],
                lambda _typed: lower(_typed['name']) = lower(_raw['name']))[1]['type']
        )),
        lambda _read: struct_insert(
            _read,
            mask := list_bit_and(list_transform(_read['values'],
                lambda _text: _bq_csv_match_rules(_text, date_format))),
            joined := coalesce(list_aggregate(list_sort(_read['values'], 'ASC'), 'string_agg', chr(10)), ''),
            example := list_max(list_transform(_read['values'],
                lambda _long: {'length': len(_long), 'text': _long}))['text'],
            units := list_filter(list_distinct(list_transform(_read['values'],
                lambda _amount: _bq_csv_get_unit(_amount))), lambda _unit: _unit <> '')
        )),
        lambda _matched: struct_insert(_matched, rules := _bq_csv_filter_rules(_matched, list_filter(
            list_transform(
                options['rules'],
                lambda _rule, _bit: struct_update(_rule, matches := (_matched['mask'] >> _bit) & 1 = 1)
            ),
            lambda _allowed: _bq_csv_is_allowed(_allowed, _matched['given_type'], options)
        )))
    );

-- The conventions of the rules between which a column's values do not decide.
CREATE OR REPLACE MACRO _bq_csv_list_conventions(rules) AS
    CASE WHEN rules[1]['convention'] IS NULL THEN [] ELSE
        list_distinct(list_transform(rules, lambda _candidate_rule: _candidate_rule['convention']))
    END;

-- The one convention for a column: its own, or the one that other columns settle, or an error.
CREATE OR REPLACE MACRO _bq_csv_choose_convention(col, conventions, settled, delimiter) AS
    CASE
        WHEN conventions = [','] AND delimiter = ',' AND regexp_full_match(col['joined'], '(?m)(^\d(,[1-9])?$\n?)+')
            THEN error(format(
            'read_data: column {} holds {}, which may be a number or a list. Pass decimal := '','' for numbers, '
            || 'or types := {{{}: ''VARCHAR''}} for lists.',
            _bq_identifier(col['name']), _bq_literal(col['example']), _bq_literal(col['name'])
        ))
        WHEN len(conventions) <= 1 THEN conventions[1]
        WHEN len(list_intersect(conventions, settled)) = 1 THEN list_intersect(conventions, settled)[1]
        WHEN col['rules'][1]['type'] <> 'DOUBLE' THEN error(format(
            'read_data: column {} holds dates such as {}, and no value determines the order of day, month and year. '
            || 'Pass {}.',
            _bq_identifier(col['name']), _bq_literal(col['example']), list_aggregate(list_transform(
                list_sort(conventions, 'ASC'), lambda _order: 'date_format := '
                    || _bq_literal(_bq_csv_derive_format(_bq_csv_strip_time(col['example']), _order))
            ), 'string_agg', ' or ')
        ))
        WHEN NOT regexp_matches(col['joined'], CASE WHEN delimiter = ';' THEN '[.,]' ELSE ',' END)
            AND col['rules'][1]['name'] <> 'grouped' THEN '.'
        ELSE error(format(
            'read_data: column {} holds numbers such as {}, where the sign may mark decimals or thousands. '
            || 'Pass decimal := '','' if the file has decimal commas, or decimal := ''.'' if it has decimal points.',
            _bq_identifier(col['name']),
                _bq_literal(coalesce(nullif(regexp_extract(col['joined'], '.*[.,].*'), ''), '1,234'))
        ))
    END;

-- The strptime format of an example, whose numeric parts are in an order such as 'dmy'.
CREATE OR REPLACE MACRO _bq_csv_derive_format(example, part_order) AS
    list_reduce(
        [
            [example], ['(?i)\d+(:[\d:.]+ ?)[ap]m', '%I\1%p'], ['(^|[ T])\d+:', '\1%H:'], [':\d\d', ':%M'],
                ['%M:\d\d', '%M:%S'],
            ['%S\.\d+', '%S.%f'], ['([MSf] ?)[-+][\d:]+$', '\1%z'], ['\d{4}', '%Y'], ['\b\pL{4,}\b', '%B'],
                ['\b[A-Za-z]{3}\b', '%b']
        ] || list_transform(
            string_split(CASE WHEN regexp_matches(example, '\d{4}')
                THEN replace(part_order, 'y', '') ELSE part_order END, ''),
            lambda _letter: ['\d+', '%' || _letter]
        ),
        lambda _format, _edit: [regexp_replace(_format[1], _edit[1], _edit[2])]
    )[1];

CREATE OR REPLACE MACRO _bq_csv_check_given(columns, types) AS
    coalesce(error('read_data: types names a column '
        || _bq_identifier(list_filter(types, lambda _named: NOT list_contains(
        list_transform(columns, lambda _present: lower(_present['name'])), lower(_named['name'])
    ))[1]['name']) || ' that the file lacks.'), columns);

-- Each column's name, type and rule, which is NULL for text.
CREATE OR REPLACE MACRO _bq_csv_choose_rules(columns, delimiter, options) AS
    list_transform(
        list_transform([list_distinct(list_transform(_bq_csv_check_given(columns, options['types']), lambda _other: CASE
            WHEN len(_other['values']) > 0 AND len(_bq_csv_list_conventions(_other['rules'])) = 1
                THEN _other['rules'][1]['convention']
        END))], lambda _settled: list_transform(columns,
            lambda _open: struct_insert(_open, convention := _bq_csv_choose_convention(
            _open, _bq_csv_list_conventions(_open['rules']), _settled, CASE WHEN options['decimal'] IS NULL
                THEN delimiter END
        ))))[1],
        lambda _col: _bq_csv_describe_column(
            _col, list_filter(_col['rules'],
                lambda _fit: _fit['convention'] IS NOT DISTINCT FROM _col['convention'])[1], options
        )
    );

CREATE OR REPLACE MACRO _bq_csv_describe_column(col, rule, options) AS {
    'name': col['name'],
    'is_unnamed': col['is_unnamed'],
    'type': coalesce(col['given_type'], CASE
        WHEN rule['type'] = 'TIMESTAMP' AND NOT contains(col['joined'], ':')
            AND NOT (rule['name'] = 'iso' AND col['sniffed_type'] IS NOT DISTINCT FROM 'TIMESTAMP')
            AND NOT (rule['name'] = 'format' AND regexp_matches(options['date_format'], '%-?[HI]')) THEN 'DATE'
    END, rule['type'], 'VARCHAR'),
    'rule': rule,
    'is_given': col['given_type'] IS NOT NULL,
    'unit': coalesce(col['units'][1], ''),
    'is_empty': col['is_blank'] AND rule IS NULL,
    'is_text': coalesce(col['given_type'] = 'VARCHAR', rule IS NULL
        AND (NOT col['is_blank'] OR col['sniffed_type'] IS NOT NULL)),
    'is_code': NOT regexp_matches(col['joined'], '\p{Ll}'),
    'has_na': col['has_na']
};
