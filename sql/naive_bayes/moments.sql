-- The moments of numeric features: with DuckDB's aggregates everywhere, and with a kernel on a Python connection.
-- weight is a row's weight, or true if rows are not weighted.

-- x as a DOUBLE, clamped as in scoring so that its square is finite; NULL for NaN and infinity.
CREATE OR REPLACE MACRO _bq_nb_clamp_number(x) AS
    CASE WHEN x::DOUBLE BETWEEN -1e150 AND 1e150 THEN x::DOUBLE WHEN isfinite(x) THEN sign(x) * 1e150 END;

-- The total weight of the rows where x is not NULL.
CREATE OR REPLACE MACRO _bq_nb_sum_weights(x, weight) AS count(x),
    (x, weight DOUBLE) AS fsum(CASE WHEN x IS NOT NULL THEN weight ELSE 0 END);

CREATE OR REPLACE MACRO _bq_nb_compute_mean(x, weight) AS favg(x),
    (x, weight DOUBLE) AS fsum(weight * x) / nullif(_bq_nb_sum_weights(x, weight), 0);

-- The weighted variance comes from covariances, which DuckDB updates stably, where sums of w x^2 would cancel:
-- with m the unweighted mean, sum w (x - m)^2 = count * (cov(w x, x) - m cov(w, x)).
CREATE OR REPLACE MACRO _bq_nb_compute_variance(x, weight) AS var_pop(x),
    (x, weight DOUBLE) AS greatest(
        count(x) * (covar_pop(weight * x, x) - favg(x) * covar_pop(weight, x))
            / nullif(_bq_nb_sum_weights(x, weight), 0)
        - (count(x) * covar_pop(weight, x) / nullif(_bq_nb_sum_weights(x, weight), 0)) ^ 2,
        CASE WHEN count(x) > 0 THEN 0 END
    );

-- One feature's moments, in a list of one.
CREATE OR REPLACE MACRO _bq_nb_pack_moments(feature_index, n, mean, variance, has_negative) AS
    [row(feature_index, n, mean, variance, has_negative)::STRUCT(
        feature_index BIGINT, n DOUBLE, mean DOUBLE, variance DOUBLE, has_negative BOOLEAN
    )];

CREATE OR REPLACE MACRO _bq_nb_reduce_gaussian(feature_index, x, weight) AS
    _bq_nb_pack_moments(
        feature_index, _bq_nb_sum_weights(x, weight), _bq_nb_compute_mean(x, weight),
        _bq_nb_compute_variance(x, weight), NULL
    );

-- The moments of a slot whose distribution is 'auto'; NULL if it is categorical or padding.
CREATE OR REPLACE MACRO _bq_nb_reduce_auto(feature_index, x BIGINT, weight) AS
        _bq_nb_reduce_gaussian(feature_index, x::DOUBLE, weight),
    (feature_index, x DOUBLE, weight) AS _bq_nb_reduce_gaussian(feature_index, _bq_nb_clamp_number(x), weight),
    (feature_index, x, weight) AS NULL;

-- The moments of a slot that holds counts; NULL if it is padding. x is the slot's value as a DOUBLE.
CREATE OR REPLACE MACRO _bq_nb_reduce_counts(feature_index, slot STRUCT(_bq_padding BOOLEAN), x, weight) AS NULL,
    (feature_index, slot, x, weight) AS _bq_nb_pack_moments(
        feature_index, _bq_nb_sum_weights(x, weight), _bq_nb_compute_mean(x, weight), NULL, min(x) < 0
    );

-- The number in a column whose distribution is 'auto'; NULL, with no type, if it is categorical.
CREATE OR REPLACE MACRO _bq_nb_get_auto_number(x DOUBLE) AS x::DOUBLE, (x) AS NULL;

-- SQL for the value that each numeric distribution reduces, with {} for the column.
-- Uses: _bq_nb_get_auto_number, _bq_nb_clamp_number
CREATE OR REPLACE MACRO _bq_nb_get_number_templates() AS MAP {
    'auto': '_bq_nb_get_auto_number({})',
    'poisson': 'try_cast({} AS DOUBLE)',
    'multinomial': 'try_cast({} AS DOUBLE)',
    'bernoulli': 'sign(_bq_nb_clamp_number(try_cast({} AS DOUBLE)))::DOUBLE'
};

-- A SELECT of _bq_key, _bq_label and the fields of _bq_nb_pack_moments. moments is SQL for an aggregate over the CTE
-- _bq_nb_slots that lists them. The classes are counted before the lists are built, which would fill the memory if
-- the label were a measurement. DuckDB would plan an unbounded window as a join that scans the source again.
-- Uses: _bq_nb_check_class_count
CREATE OR REPLACE MACRO _bq_nb_build_class_query(caller, moments) AS
    'SELECT _bq_key, _bq_label, unnest(moments, recursive := true) FROM (SELECT _bq_key, _bq_label, ' || moments
    || ' AS moments FROM _bq_nb_slots GROUP BY _bq_key, _bq_label QUALIFY _bq_nb_check_class_count('
    || _bq_literal(caller)
    || ', count(_bq_label) OVER (PARTITION BY _bq_key ROWS BETWEEN 1000000000000 PRECEDING AND UNBOUNDED FOLLOWING)))';

-- SQL for a column that _bq_nb_build_moment_query needs in _bq_nb_slots, as _bq_numbers.
CREATE OR REPLACE MACRO _bq_nb_build_number_column(layout) AS 'NULL';

-- SQL for the rows of _bq_nb_build_class_query: one for each class and numeric feature, and one with feature_index 0
-- for the weight of each class.
-- Uses: _bq_nb_pack_moments, _bq_nb_reduce_auto, _bq_nb_reduce_counts, _bq_nb_reduce_gaussian
CREATE OR REPLACE MACRO _bq_nb_build_moment_query(caller, relation, layout, weight) AS
    _bq_nb_build_class_query(caller, 'list_concat(' || _bq_comma_list(list_prepend(
        '_bq_nb_pack_moments(0, _bq_nb_sum_weights(1, ' || weight || '), NULL, NULL, NULL)',
        list_transform(layout['slots'], lambda _distribution, _slot: CASE _distribution
            WHEN 'auto' THEN format('_bq_nb_reduce_auto({0}, _bq_slot{0}, {1})', _slot, weight)
            ELSE '_bq_nb_reduce_counts(' || _slot || ', _bq_slot' || _slot || ', _bq_nb_clamp_number('
                || replace(_bq_nb_get_number_templates()[_distribution], '{}', '_bq_slot' || _slot)
                || '), ' || weight || ')'
        END)
    )) || ')')
    || CASE WHEN layout['may_overflow'] THEN ' UNION ALL BY NAME ' || _bq_nb_build_conditional_query(
        _bq_nb_build_overflow_flag(),
        format(
            'FROM (SELECT _bq_key, _bq_label, feature_index, _bq_nb_sum_weights(x, {0}) AS n, '
            || '_bq_nb_compute_mean(x, {0}) AS mean, _bq_nb_compute_variance(x, {0}) AS variance, '
            || 'min(x) < 0 AS has_negative FROM (SELECT *, _bq_nb_clamp_number(value::DOUBLE) AS x FROM ({1})) '
            || 'GROUP BY 1, 2, 3) '
            || 'SEMI JOIN (FROM _bq_nb_features WHERE distribution <> ''categorical'') USING (feature_index)',
            weight, _bq_nb_build_cell_query(relation, layout, _bq_nb_get_number_templates())
        )
    ) ELSE '' END;
