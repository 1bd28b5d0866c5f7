-- Names the feature columns by position, for a query that is written before the source's width is known.
-- The first features each get a slot: a column _bq_slotN with aggregates of its own, which are fast to run and slow
-- to plan. The others overflow into cells: they are unnested, and share their aggregates.

CREATE OR REPLACE MACRO _bq_nb_get_slot_count() AS 64;

-- The number of padding columns after the features, so that every slot exists and some column overflows.
CREATE OR REPLACE MACRO _bq_nb_get_padding_count() AS _bq_nb_get_slot_count() + 2;

-- The layout of a plan, in a list of one:
--   names: every column that the plan names.      named, texts: the entries of its other and its text features.
--   rest: the distribution of the columns that it does not name; NULL if they are not features.
--   slots: the distribution of each slot that may be used.      overflow: the entries of named that have no slot.
CREATE OR REPLACE MACRO _bq_nb_build_layout(plan) AS
    list_transform(
        list_transform([plan], lambda _plan: {
            'plan': _plan,
            'names': list_filter(list_transform(_plan, lambda _entry: _entry['name']), lambda _name: _name <> '*'),
            'named': list_filter(
                _plan, lambda _entry: _entry['name'] <> '*' AND _entry['distribution'] NOT IN ('text', 'none')
            ),
            'texts': list_filter(_plan, lambda _entry: _entry['distribution'] = 'text'),
            'rest': list_filter(_plan, lambda _entry: _entry['name'] = '*')[1]['distribution']
        }),
        lambda _layout: struct_insert(
            _layout,
            may_overflow := _layout['rest'] IS NOT NULL OR len(_layout['named']) > _bq_nb_get_slot_count(),
            overflow := _layout['named'][_bq_nb_get_slot_count() + 1:],
            slots := list_filter(
                list_resize(
                    list_transform(_layout['named'], lambda _entry: _entry['distribution']),
                    _bq_nb_get_slot_count(), _layout['rest']
                ),
                lambda _distribution: _distribution IS NOT NULL
            )
        )
    );

-- SQL that lists _bq_key, _bq_label, _bq_weight and the first slot_count slots.
CREATE OR REPLACE MACRO _bq_nb_build_slot_names(slot_count) AS
    _bq_comma_list(list_prepend(
        '_bq_key, _bq_label, _bq_weight', list_transform(range(1, slot_count + 1), lambda _slot: '_bq_slot' || _slot)
    ));

-- SQL for the columns that the plan does not name, as a star. It also has _bq_weight, last, if with_weight is true.
CREATE OR REPLACE MACRO _bq_nb_build_rest_star(layout, with_weight) AS
    '* EXCLUDE (_bq_key, _bq_label, ' || CASE WHEN with_weight THEN '' ELSE '_bq_weight, ' END
    || _bq_build_column_list(layout['names']) || ')';

-- A FROM clause with _bq_key, _bq_label, _bq_weight, the features in order, the padding, and extra_column, which is
-- SQL or NULL. The named features, and the first 65 of all, are renamed _bq_slot1 and so on.
CREATE OR REPLACE MACRO _bq_nb_build_from(relation, layout, extra_column := NULL) AS
    ' FROM (SELECT ' || _bq_comma_list(list_concat(
        ['_bq_key, _bq_label, _bq_weight'],
        list_transform(layout['named'], lambda _entry: _bq_column(_entry['name'])),
        CASE WHEN layout['rest'] IS NOT NULL THEN [_bq_nb_build_rest_star(layout, false)] END,
        CASE WHEN layout['may_overflow']
            THEN list_resize([]::VARCHAR[], _bq_nb_get_padding_count(), 'NULL::STRUCT(_bq_padding BOOLEAN)')
        END,
        [extra_column::VARCHAR]
    )) || ' FROM ' || relation || ' AS _bq_source) AS _bq_renamed('
    || _bq_nb_build_slot_names(
        greatest(len(layout['named']), CASE WHEN layout['may_overflow'] THEN _bq_nb_get_slot_count() + 1 END)
    ) || ')';

-- A flag's type, not its value, says whether a slot passes a test: DOUBLE if it does, and INTEGER if not.
-- Without the second overload, a column of bare NULLs would pass for padding.
CREATE OR REPLACE MACRO _bq_nb_flag_feature(x STRUCT(_bq_padding BOOLEAN)) AS 0, (x DOUBLE) AS 0::DOUBLE,
    (x) AS 0::DOUBLE;

-- The rows of the SELECT in sql, which is not even bound if flag is an INTEGER. query() cannot see a column's type,
-- but the choice of an overload can.
CREATE OR REPLACE MACRO _bq_nb_query_if(flag INTEGER, sql) AS TABLE (SELECT 0 AS feature_index WHERE false),
    (flag, sql) AS TABLE (FROM query(sql));

-- A SELECT of the rows of sql, or of none unless one of flags, SQL over the CTE _bq_nb_slots, is a DOUBLE.
-- Uses: _bq_nb_query_if, _bq_nb_flag_feature
CREATE OR REPLACE MACRO _bq_nb_build_conditional_query(flags, sql) AS
    'FROM _bq_nb_query_if((SELECT coalesce(' || flags || ') FROM _bq_nb_slots), ' || _bq_literal(sql) || ')';

-- SQL for the flag that is set if some feature has no slot.
CREATE OR REPLACE MACRO _bq_nb_build_overflow_flag() AS
    '_bq_nb_flag_feature(_bq_slot' || (_bq_nb_get_slot_count() + 1) || ')';

-- A SELECT of a row for each cell: _bq_key, _bq_label, _bq_weight, feature_index and value. templates is a MAP from a
-- distribution to SQL for its value, with {} for the column. The planner drops the query if no cell has such a value.
-- A wide projection of casts takes quadratic time to optimise, so the casts go inside a list.
CREATE OR REPLACE MACRO _bq_nb_build_cell_query(relation, layout, templates) AS
    format(
        'SELECT _bq_key, _bq_label, _bq_weight, unnest(range({0}, {0} + width)) AS feature_index, '
        || 'unnest(_bq_cells[:width]) AS value FROM (SELECT *, len(_bq_cells) - {1} AS width FROM ('
        || 'SELECT _bq_key, _bq_label, _bq_weight, [{2}] AS _bq_cells{3}) '
        || 'WHERE typeof(_bq_cells) IN (''DOUBLE[]'', ''VARCHAR[]''))',
        _bq_nb_get_slot_count() + 1,
        _bq_nb_get_padding_count(),
        _bq_comma_list(list_append(
            list_transform(layout['overflow'], lambda _entry, _index: replace(
                coalesce(templates[_entry['distribution']], 'NULL'), '{}',
                '_bq_slot' || (_bq_nb_get_slot_count() + _index)
            )),
            'UNPACK(' || replace(
                coalesce(templates[layout['rest']], templates['auto']), '{}',
                'COLUMNS(* EXCLUDE ('
                || _bq_nb_build_slot_names(greatest(_bq_nb_get_slot_count(), len(layout['named']))) || '))'
            ) || ')'
        )),
        _bq_nb_build_from(relation, layout)
    );
