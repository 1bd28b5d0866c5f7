-- The reduce stage of ab_test and ab_scorecard: from rows to the moments of each segment, arm and metric.
-- In a metric, y is the outcome, t its trials or denominator, and z its covariate.

-- SQL that selects _bq_key, _bq_arm, and _bq_y_I, _bq_t_I and _bq_z_I for the metric at each index I.
CREATE OR REPLACE MACRO _bq_ab_build_rows_sql(caller, source, arm, metrics, group_by) AS
    _bq_rows_sql(caller, source, group_by, map_from_entries(list_append(
        flatten(list_transform(metrics, lambda _metric, _index: [
            {'role': 'y_' || _index, 'name': _metric['outcome']},
            {'role': 't_' || _index, 'name': coalesce(_metric['per'], _metric['trials'])},
            {'role': 'z_' || _index, 'name': _metric['covariate']}
        ])),
        {'role': 'arm', 'name': _bq_check_column_name(caller, 'arm', arm)::VARCHAR}
    )));

-- x as a DOUBLE, or an error that names its column.
CREATE OR REPLACE MACRO _bq_ab_cast_number(caller, column_name, x) AS
    CASE
        WHEN typeof(x) = 'BOOLEAN' OR _bq_is_number(typeof(x)) THEN TRY_CAST(x AS DOUBLE)
        WHEN x IS NOT NULL THEN coalesce(TRY_CAST(x::VARCHAR AS DOUBLE), _bq_raise(
            caller || ': column ' || column_name || ' must hold numbers or booleans; got the ' || typeof(x) || ' '
            || x::VARCHAR || '. ' || CASE WHEN regexp_matches(typeof(x), '^(DATE|TIME|INTERVAL)')
                THEN 'Convert it in a view or CTE, with epoch() or date_diff().'
                ELSE 'Convert it in a view or CTE, with a comparison or CASE.'
            END
        ))
    END;

-- SQL for the column of one role ('y', 't' or 'z') of the metric at index, as a DOUBLE; NULL if column_name is.
CREATE OR REPLACE MACRO _bq_ab_build_cast_sql(caller, role, index, column_name) AS
    '_bq_ab_cast_number(''' || caller || ''', ' || _bq_literal(column_name) || ', _bq_' || role || '_' || index || ')';

-- Returns _bq_key, _bq_metric_index and _bq_cap, the quantile of the non-zero outcomes, for each metric with a cap.
CREATE OR REPLACE MACRO _bq_ab_find_caps(caller, observations, metrics) AS TABLE
    FROM query(
        'SELECT _bq_key, 0 AS _bq_metric_index, 0e0 AS _bq_cap FROM ' || observations || ' WHERE false'
        || coalesce(list_aggregate(list_transform(metrics, lambda _metric, _index:
            ' UNION ALL SELECT _bq_key, ' || _index || ', quantile_cont(y, ' || _metric['cap']
            || ') FROM (SELECT _bq_key, ' || _bq_ab_build_cast_sql(caller, 'y', _index, _metric['outcome'])
            || ' AS y FROM ' || observations || ' WHERE _bq_arm IS NOT NULL)'
            || ' WHERE y <> 0 AND isfinite(y) GROUP BY _bq_key'
        ), 'string_agg', ''), '')
    );

-- A zero is not capped, even where the cap is negative.
CREATE OR REPLACE MACRO _bq_ab_apply_cap(y, cap) AS least(y, cap) * (y <> 0e0)::DOUBLE;

-- An aggregate: the quantile q of x, with its 95% interval and the width of its 99.9999% interval.
CREATE OR REPLACE MACRO _bq_ab_bound_quantile(x, q) AS
    [[blb_quantile(x, q), blb_quantile(x, q, level := 0.999999)]].list_transform(lambda _results: {
        'estimate': _results[1]['estimate'], 'lower': _results[1]['lower'], 'upper': _results[1]['upper'],
        'outer_width': _results[2]['upper'] - _results[2]['lower']
    })[1];

-- Returns _bq_key, _bq_arm, _bq_metric_index and _bq_quantile, the sample quantile with its 95% interval, for each
-- metric whose model is 'quantile'.
CREATE OR REPLACE MACRO _bq_ab_find_quantiles(caller, observations, metrics) AS TABLE
    FROM query(
        'SELECT _bq_key, _bq_arm, 0 AS _bq_metric_index, '
        || '{estimate: 0e0, lower: 0e0, upper: 0e0, outer_width: 0e0} AS _bq_quantile FROM '
        || observations || ' WHERE false'
        || coalesce(list_aggregate(list_transform(metrics, lambda _metric, _index: CASE
            WHEN _metric['model'] = 'quantile'
            THEN ' UNION ALL SELECT _bq_key, _bq_arm, ' || _index || ', _bq_ab_bound_quantile('
                || _bq_ab_build_cast_sql(caller, 'y', _index, _metric['outcome']) || ', '
                || coalesce(_metric['q'], 0.5e0)
                || ') FROM ' || observations || ' WHERE _bq_arm IS NOT NULL GROUP BY _bq_key, _bq_arm'
        END), 'string_agg', ''), '')
    );

-- The aggregate that validates the rows of one metric. raw_y is y before any cap.
CREATE OR REPLACE MACRO _bq_ab_aggregate_checks(index, model, estimator, is_single_boolean, raw_y, y, t, z) AS {
    '_bq_metric_index': index,
    '_bq_row_count': count(*),
    '_bq_missing_count': count(*) - count(raw_y + t + z),
    '_bq_is_valid': CASE WHEN is_single_boolean THEN true ELSE bool_and(abs(z) < 1e100 AND CASE model
        WHEN 'rate' THEN _bq_is_valid_success_count(raw_y, t)
        WHEN 'count' THEN _bq_is_valid_event_count(raw_y, t) AND t < 1e100
        WHEN 'revenue' THEN raw_y >= 0e0 AND raw_y < 1e100 AND t >= 0e0 AND t < 1e100
        ELSE abs(raw_y) < 1e100 AND t >= 0e0 AND t < 1e100
    END) END,
    '_bq_order_count': CASE WHEN estimator = 'revenue' THEN count(nullif(y, 0e0))::DOUBLE END,
    '_bq_max_y': CASE WHEN estimator = 'revenue' THEN max(y) END
};

-- The aggregate of one metric's moments. The flags are constants, so DuckDB drops those that the metric does not use.
-- cov_y_y2 is the covariance of y and y^2, which gives the skewness.
CREATE OR REPLACE MACRO _bq_ab_aggregate_moments(estimator, has_t, has_z, y, t, z) AS {
    '_bq_sum_y': sum(y),
    '_bq_sum_t': CASE WHEN has_t THEN sum(t) ELSE count(*) END,
    '_bq_sum_z': CASE WHEN has_z THEN sum(z) ELSE 0e0 END,
    '_bq_cov_yy': CASE WHEN has_t OR estimator NOT IN ('rate', 'quantile') THEN covar_pop(y, y) ELSE 0e0 END,
    '_bq_cov_yt': CASE WHEN has_t THEN covar_pop(y, t) ELSE 0e0 END,
    '_bq_cov_tt': CASE WHEN has_t THEN covar_pop(t, t) ELSE 0e0 END,
    '_bq_cov_yz': CASE WHEN has_z THEN covar_pop(y, z) ELSE 0e0 END,
    '_bq_cov_tz': CASE WHEN has_z AND has_t THEN covar_pop(t, z) ELSE 0e0 END,
    '_bq_cov_zz': CASE WHEN has_z THEN covar_pop(z, z) ELSE 0e0 END,
    '_bq_cov_y_y2': CASE WHEN estimator = 'mean' THEN covar_pop(y, y * y) END
};

-- The same, for a mean in a scorecard. Only several of those repay loading the compiled kernel.
CREATE OR REPLACE MACRO _bq_ab_aggregate_many_moments(estimator, has_t, has_z, y, t, z) AS
    _bq_ab_aggregate_moments(estimator, has_t, has_z, y, t, z);

CREATE OR REPLACE TEMP MACRO _bq_ab_aggregate_many_moments(estimator, has_t, has_z, y, t, z) AS
    [_bq_unpack_moments(_py_posteriors_moments(y, t, z))].list_transform(lambda _m: {
        '_bq_sum_y': _m['sum_y'], '_bq_sum_t': _m['sum_t'], '_bq_sum_z': _m['sum_z'], '_bq_cov_yy': _m['cov_yy'],
        '_bq_cov_yt': _m['cov_yt'], '_bq_cov_tt': _m['cov_tt'], '_bq_cov_yz': _m['cov_yz'], '_bq_cov_tz': _m['cov_tz'],
        '_bq_cov_zz': _m['cov_zz'], '_bq_cov_y_y2': _m['cov_y_y2']
    })[1];

-- Takes the names of _bq_ab_build_rows_sql's rows and of _bq_ab_find_caps's result. In one scan, returns _bq_key,
-- _bq_arm and the fields of the two aggregates for each segment, arm and metric.
CREATE OR REPLACE MACRO _bq_ab_compute_moments(caller, observations, caps, metrics, group_by) AS TABLE
    FROM query([list_transform(metrics, lambda _metric, _index: {
        'index': _index::VARCHAR, 'model': _bq_ab_get_model(_metric), 'estimator': _bq_ab_get_estimator(_metric),
        'y': _bq_ab_build_cast_sql(caller, 'y', _index, _metric['outcome']),
        't': _bq_ab_build_cast_sql(caller, 't', _index, coalesce(_metric['per'], _metric['trials'])),
        'z': _bq_ab_build_cast_sql(caller, 'z', _index, _metric['covariate']),
        'cap': CASE WHEN _metric['cap'] IS NOT NULL THEN '_bq_cap_' || _index END
    })].list_transform(lambda _metrics: {
        'aggregates': _bq_comma_list(list_transform(_metrics, lambda _m: format(
            'struct_concat(_bq_ab_aggregate_checks({0}, ''{1}'', ''{2}'', '
            || 'typeof(any_value(_bq_y_{0})) = ''BOOLEAN'' AND NOT {3} AND NOT {4}, y{0}, {5}), '
            || '{6}''{2}'', {3}, {4}, {5}))',
            _m['index'], _m['model'], _m['estimator'], _m['t'] IS NOT NULL, _m['z'] IS NOT NULL,
            concat_ws(
                ', ', coalesce('_bq_ab_apply_cap(y' || _m['index'] || ', ' || _m['cap'] || ')', 'y' || _m['index']),
                CASE WHEN _m['t'] IS NULL THEN '1e0' ELSE 't' || _m['index'] END,
                CASE WHEN _m['z'] IS NULL THEN '0e0' ELSE 'z' || _m['index'] END
            ),
            CASE WHEN len(_metrics) > 1 AND _m['estimator'] = 'mean'
                THEN '_bq_ab_aggregate_many_moments(' ELSE '_bq_ab_aggregate_moments('
            END
        ))),
        'casts': _bq_comma_list(list_transform(_metrics, lambda _m: concat_ws(
            ', ', '_bq_y_' || _m['index'], _m['y'] || ' AS y' || _m['index'], _m['t'] || ' AS t' || _m['index'],
            _m['z'] || ' AS z' || _m['index']
        ))),
        'caps': list_aggregate(list_transform(
            _metrics, lambda _m: 'max(_bq_cap) FILTER (_bq_metric_index = ' || _m['index'] || ') AS ' || _m['cap']
        ), 'string_agg', ', ')
    }).list_transform(lambda _sql: concat(
        -- Grouping by a constant STRUCT would cost as much as the moments do.
        'SELECT ', CASE WHEN len(group_by) = 0 THEN '{_bq_all: true} AS ' END, '_bq_key, _bq_arm, unnest([',
        _sql['aggregates'], '], max_depth := 2) FROM (SELECT _bq_key, _bq_arm, ', _sql['casts'], ' FROM ', observations,
        ' WHERE _bq_arm IS NOT NULL)',
        CASE WHEN len(group_by) = 0 THEN ', (SELECT ' || _sql['caps'] || ' FROM ' || caps || ')'
            ELSE ' LEFT JOIN (SELECT _bq_key AS _bq_cap_key, ' || _sql['caps'] || ' FROM ' || caps
                || ' GROUP BY 1) ON _bq_key IS NOT DISTINCT FROM _bq_cap_key'
        END,
        ' GROUP BY _bq_arm', CASE WHEN len(group_by) > 0 THEN ', _bq_key' END
    ))[1]);
