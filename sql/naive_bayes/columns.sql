-- Which columns are features, and which distribution each has.

-- The relation's columns: column_name, column_type, type_family, and column_index, which counts from 1 the names
-- that do not start with _bq_. Every ENUM has the type VARCHAR here.
CREATE OR REPLACE MACRO _bq_nb_describe_columns(relation) AS TABLE
    SELECT
        row_number() OVER () AS column_index,
        column_name,
        CASE WHEN regexp_full_match(d.column_type, '(?s)ENUM\(.*\)')
            THEN 'VARCHAR' ELSE d.column_type END AS column_type,
        _bq_get_type_family(d.column_type) AS type_family
    FROM query('FROM (DESCRIBE FROM query_table(' || _bq_literal(relation) || '))') AS d
    WHERE NOT starts_with(column_name, '_bq_');

CREATE OR REPLACE MACRO _bq_nb_assign_distribution(caller, distribution, names) AS
    list_transform(
        _bq_check_names(caller, distribution, names), lambda _name: {'name': _name, 'distribution': distribution}
    );

-- The plan, or an error if it has a column twice. sorted_names are its names, in lower case.
CREATE OR REPLACE MACRO _bq_nb_check_plan(caller, plan, sorted_names) AS
    CASE
        WHEN list_unique(sorted_names) < len(sorted_names) THEN error(
            caller || ': a column can have only one role; got '
            || list_filter(sorted_names, lambda _name, _index: _name = sorted_names[_index + 1])[1]
            || ' twice. The label, the weight, the keys and excluded columns cannot be features, '
            || 'and a feature has one distribution.'
        )
        WHEN list_contains(plan, {'name': '*', 'distribution': 'text'})
            THEN error(caller || ': text must name its columns; got ''*''.')
        ELSE plan
    END;

-- The plan: nb_fit's arguments as a list of {name, distribution}. The distribution 'auto' follows the column's type,
-- and 'none' marks a column that is not a feature. The name '*' stands for every column that is not in the list.
-- roles lists the names of the weight, the keys and the like.
CREATE OR REPLACE MACRO _bq_nb_build_plan(
    caller, label, roles, features, exclude, categorical, bernoulli, poisson, multinomial, text
) AS
    list_transform(list_transform(list_transform(list_transform(
        [{
            'listed': list_concat(
                _bq_nb_assign_distribution(caller, 'categorical', categorical),
                _bq_nb_assign_distribution(caller, 'bernoulli', bernoulli),
                _bq_nb_assign_distribution(caller, 'poisson', poisson),
                _bq_nb_assign_distribution(caller, 'multinomial', multinomial),
                _bq_nb_assign_distribution(caller, 'text', text)
            ),
            'features': CASE
                WHEN contains(label, '~') AND features IS NOT NULL
                    THEN error(caller || ': pass features or a formula, not both; got ' || _bq_literal(label) || '.')
                ELSE coalesce(_bq_nb_parse_terms(label, '+'), _bq_check_names(caller, 'features', features), ['*'])
            END,
            'removed': coalesce(_bq_nb_parse_terms(label, '-'), []),
            'roles': list_concat(
                [_bq_nb_parse_label(caller, label)], roles::VARCHAR[], _bq_check_exclude(caller, exclude, features)
            )
        }],
        lambda _given: struct_insert(
            _given,
            skipped := _bq_lower(list_concat(
                list_transform(_given['listed'], lambda _entry: _entry['name']), _given['removed']
            )),
            rest := coalesce(list_filter(_given['listed'], lambda _entry: _entry['name'] = '*')[1]['distribution'],
                'auto')
        )),
        lambda _given: list_concat(
            list_filter(_given['listed'], lambda _entry: _entry['name'] <> '*'),
            list_transform(
                list_filter(
                    _given['features'], lambda _name: _name = '*' OR NOT list_contains(_given['skipped'], lower(_name))
                ),
                lambda _name: {'name': _name, 'distribution': _given['rest']}
            ),
            list_transform(
                list_distinct(_bq_lower(list_concat(_given['roles'], _given['removed']))),
                lambda _name: {'name': _name, 'distribution': 'none'}
            )
        )),
        lambda _plan: {'plan': _plan, 'names': list_sort(list_transform(_plan, lambda _entry: lower(_entry['name'])))}),
        lambda _plan: _bq_nb_check_plan(caller, _plan['plan'], _plan['names'])
    )[1];

-- The plan's features and its label: feature, feature_type, distribution, is_auto and feature_index. That counts text
-- features from -1 downwards, and the others from 1, named ones first. The label has 0, and the distribution 'prior'.
-- A column whose type does not suit its distribution is an error.
CREATE OR REPLACE MACRO _bq_nb_list_features(caller, relation, label, plan) AS TABLE
    WITH _bq_nb_entries AS MATERIALIZED (
        SELECT unnest(entries, recursive := true), generate_subscripts(entries, 1) AS entry_index
        FROM (SELECT plan AS entries)
    ),
    _bq_nb_assigned AS (
        SELECT
            c.*, e.name, e.entry_index, lower(c.column_name) = lower(label) AS is_label,
            coalesce(e.distribution, (SELECT distribution FROM _bq_nb_entries WHERE name = '*'), 'none') AS requested
        FROM _bq_nb_describe_columns(relation) AS c
        FULL JOIN (FROM _bq_nb_entries WHERE name <> '*') AS e ON lower(e.name) = lower(c.column_name)
    )
    SELECT
        CASE WHEN is_label THEN label ELSE column_name END AS feature,
        CASE
            WHEN is_label THEN 'prior'
            WHEN requested <> 'auto' THEN requested
            WHEN _bq_is_number(column_type) THEN 'gaussian'
            ELSE 'categorical'
        END AS distribution,
        CASE WHEN distribution IN ('prior', 'categorical') THEN nullif(column_type, '"NULL"') END AS feature_type,
        requested = 'auto' AS is_auto,
        row_number() OVER (PARTITION BY is_label, requested = 'text' ORDER BY name IS NULL, entry_index, column_index)
            * CASE WHEN is_label THEN 0 WHEN requested = 'text' THEN -1 ELSE 1 END AS feature_index
    FROM _bq_nb_assigned
    WHERE CASE
        WHEN column_name IS NULL THEN error(caller || ': the source has no column ' || name || '.')
        WHEN requested = 'none' THEN is_label
        WHEN requested = 'auto' AND (type_family NOT IN ('number', 'text') OR column_type = 'UUID') THEN error(
            caller || ': a feature must be a number, text, a boolean or an enum; got ' || column_name || ', a '
            || column_type || '. Derive a feature from it, such as a month or a weekday, list it in categorical, '
            || 'or pass exclude := [' || _bq_literal(column_name) || '].'
        )
        WHEN type_family <> 'instant' AND contains(type_family, 'TIMESTAMP WITH TIME ZONE') THEN error(
            caller || ': a level cannot hold a nested TIMESTAMPTZ, whose text depends on the time zone; got '
            || column_name || ', a ' || column_type || '. Convert it to UTC in a view or CTE.'
        )
        WHEN requested IN ('bernoulli', 'poisson', 'multinomial') AND type_family <> 'number' THEN error(
            caller || ': a ' || requested || ' feature must be a number or a boolean; got ' || column_name || ', a '
            || column_type || '. List it in categorical or exclude.'
        )
        WHEN requested = 'text' AND type_family <> 'text'
            THEN error(caller || ': a text feature must be text; got ' || column_name || ', a ' || column_type || '.')
        WHEN requested = 'auto' AND name IS NULL AND _bq_is_number(column_type)
            AND regexp_matches(column_name, '(?i:(^|[_. ])id$|^row_?(id|number)$)|[a-z]I[dD]$') THEN error(
            caller || ': ' || column_name || ' looks like an identifier, not a measurement. Pass exclude := ['
            || _bq_literal(column_name) || '], or list it in features or categorical.'
        )
        ELSE true
    END;
