-- Counts the levels of categorical features and the words of text features. DuckDB's GROUP BY does it on every
-- connection, because its hash tables spill to disk. Each builder returns a list of SELECTs, of _bq_key, _bq_label,
-- feature_index, feature_level and n. count is SQL for the aggregate that gives n.

-- SQL for the aggregate that counts rows, or sums their weights.
CREATE OR REPLACE MACRO _bq_nb_build_count(is_weighted) AS
    CASE WHEN is_weighted THEN 'fsum(_bq_weight)' ELSE 'count(*)' END;

-- Whether a slot is categorical. is_listed is true if the argument categorical covers it.
CREATE OR REPLACE MACRO _bq_nb_has_levels(x STRUCT(_bq_padding BOOLEAN), is_listed) AS false,
    (x DOUBLE, is_listed) AS is_listed,
    (x, is_listed) AS true;

-- Levels differ by their bytes, whatever the column's collation.
CREATE OR REPLACE MACRO _bq_nb_drop_collation(x VARCHAR) AS x::VARCHAR COLLATE C, (x) AS x;

-- The level of a cell whose distribution is 'auto'; NULL, with no type, unless it is categorical.
CREATE OR REPLACE MACRO _bq_nb_get_auto_level(x STRUCT(_bq_padding BOOLEAN)) AS NULL,
    (x DOUBLE) AS NULL,
    (x) AS x::VARCHAR COLLATE C;

CREATE OR REPLACE MACRO _bq_nb_flag_auto_levels(x STRUCT(_bq_padding BOOLEAN)) AS 0, (x DOUBLE) AS 0, (x) AS 0::DOUBLE;

-- {flag, query} for a slot of the CTE _bq_nb_slots. The planner drops the query unless the slot is categorical.
-- Uses: _bq_nb_has_levels, _bq_nb_drop_collation, _bq_nb_flag_auto_levels, _bq_format_level
CREATE OR REPLACE MACRO _bq_nb_build_slot_query(slot, distribution, count) AS
    CASE distribution
        WHEN 'auto' THEN {
            'flag': format('_bq_nb_flag_auto_levels(_bq_slot{})', slot),
            'query': format(
                'SELECT _bq_key, _bq_label, {0} AS feature_index, '
                || '_bq_nb_drop_collation(_bq_slot{0})::VARCHAR AS feature_level, '
                || '{1} AS n FROM _bq_nb_slots WHERE _bq_nb_has_levels(_bq_slot{0}, false) '
                || 'GROUP BY 1, 2, _bq_nb_drop_collation(_bq_slot{0})',
                slot, count
            )
        }
        WHEN 'categorical' THEN {
            'flag': format('_bq_nb_flag_feature(_bq_slot{})', slot),
            'query': format(
                'SELECT _bq_key, _bq_label, {0} AS feature_index, _bq_format_level(value) AS feature_level, n FROM ('
                || 'SELECT _bq_key, _bq_label, _bq_nb_drop_collation(_bq_slot{0}) AS value, {1} AS n FROM _bq_nb_slots '
                || 'WHERE _bq_nb_has_levels(_bq_slot{0}, true) GROUP BY ALL)',
                slot, count
            )
        }
    END;

-- A SELECT for each 16 slots, so that a narrow or numeric table binds few of them. histogram() would be shorter, but
-- it takes no weights, and holds about 300 bytes a level outside memory_limit.
CREATE OR REPLACE MACRO _bq_nb_build_level_queries(layout, count) AS
    list_transform(
        list_transform(range(0, len(layout['slots']), 16), lambda _start: list_transform(
            layout['slots'][_start + 1:_start + 16],
            lambda _distribution, _index: _bq_nb_build_slot_query(_start + _index, _distribution, count)
        )),
        lambda _slots: _bq_nb_build_conditional_query(
            _bq_comma_list(list_transform(_slots, lambda _slot: _slot['flag'])),
            list_aggregate(list_transform(_slots, lambda _slot: _slot['query']), 'string_agg', ' UNION ALL ')
        )
    );

-- Uses: _bq_nb_get_auto_level
CREATE OR REPLACE MACRO _bq_nb_build_level_cell_queries(relation, layout, count) AS
    CASE WHEN layout['may_overflow'] THEN [_bq_nb_build_conditional_query(_bq_nb_build_overflow_flag(), format(
        'FROM (SELECT _bq_key, _bq_label, feature_index, value::VARCHAR AS feature_level, {} AS n '
        || 'FROM ({}) GROUP BY ALL) '
        || 'SEMI JOIN (FROM _bq_nb_features WHERE distribution = ''categorical'') USING (feature_index)',
        count,
        _bq_nb_build_cell_query(
            relation, layout, MAP {'auto': '_bq_nb_get_auto_level({})', 'categorical': '_bq_format_level({})'}
        )
    ))] END;

-- A SELECT for each text feature. The NULL word keeps a feature that has no words in the model.
-- Uses: tokens
CREATE OR REPLACE MACRO _bq_nb_build_word_queries(relation, layout) AS
    list_transform(layout['texts'], lambda _entry, _index: format(
        'SELECT _bq_key, _bq_label, -{} AS feature_index, word AS feature_level, sum(_bq_weight) AS n '
        || 'FROM (SELECT _bq_key, _bq_label, _bq_weight, unnest(list_append(tokens(_bq_text), NULL)) AS word '
        || 'FROM (SELECT _bq_key, _bq_label, _bq_weight, {}::VARCHAR COLLATE C AS _bq_text FROM {} AS _bq_source)) '
        || 'GROUP BY _bq_key, _bq_label, word',
        _index, _bq_column(_entry['name']), relation
    ));
