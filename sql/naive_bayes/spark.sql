-- The reduce stage for Spark's own aggregates. For unweighted Gaussian features they cost less than moving the rows
-- to DuckDB.

-- SQL for a row of statistics of the DOUBLE column x, or of the class if the feature is the label.
CREATE OR REPLACE MACRO _bq_nb_build_gaussian_row(feature, feature_type, distribution, is_auto, x) AS
    format(
        'struct_pack(feature := {}, feature_type := {}::VARCHAR, distribution := {}, is_auto := {}, '
        || 'feature_level := NULL::VARCHAR, {})',
        _bq_literal(feature), coalesce(_bq_literal(feature_type), 'NULL'), _bq_literal(distribution), is_auto,
        CASE WHEN distribution = 'prior'
            THEN 'n := count(*)::DOUBLE, mean := NULL::DOUBLE, sum_squares := NULL::DOUBLE'
            ELSE format('n := count({0})::DOUBLE, mean := avg({0}), sum_squares := var_pop({0}) * count({0})', x)
        END
    );

-- One row with SQL that gives the result of _bq_nb_reduce with built-in functions only. No row if there is a weight,
-- another distribution, or over 200 features, which Spark takes longer to plan than DuckDB takes to reduce.
CREATE OR REPLACE MACRO _bq_nb_build_gaussian_query(
    source, label, features, categorical, bernoulli, poisson, multinomial, text, weight, group_by, exclude
) AS TABLE
    WITH _bq_nb_listed AS (
        FROM _bq_nb_list_features('nb_fit', source, _bq_nb_parse_label('nb_fit', label), _bq_nb_build_plan(
            'nb_fit', label, list_append(group_by::VARCHAR[], weight),
            features, exclude, categorical, bernoulli, poisson, multinomial, text
        ))
    ),
    _bq_nb_keys AS (
        SELECT string_agg(_bq_identifier(column_name), ', ' ORDER BY key_index) AS key_list
        FROM (
            SELECT column_name, list_position(_bq_lower(group_by), lower(column_name)) AS key_index
            FROM _bq_nb_describe_columns(source)
        )
        WHERE key_index IS NOT NULL
    )
    SELECT format(
        'SELECT struct_pack({0}) AS _bq_key, _bq_label AS class_label, unnest([{1}], recursive := true) '
        || 'FROM (SELECT {2} {3} FROM {4}) GROUP BY {2} _bq_label',
        coalesce(key_list, '_bq_all := true'),
        string_agg(
            _bq_nb_build_gaussian_row(feature, feature_type, distribution, is_auto, '_bq_x' || feature_index), ', '
        ),
        coalesce(key_list || ',', ''),
        string_agg(format(
            CASE WHEN distribution = 'prior' THEN '{0} AS _bq_label' ELSE
                -- As _bq_nb_clamp_number.
                'CASE WHEN abs({0}::DOUBLE) <= 1e150 THEN {0}::DOUBLE WHEN isfinite({0}) THEN sign({0}) * 1e150 END '
                || 'AS _bq_x{1}'
            END,
            _bq_identifier(feature), feature_index
        ), ', '),
        _bq_identifier(source)
    )
    FROM _bq_nb_listed, _bq_nb_keys
    GROUP BY key_list
    HAVING weight IS NULL AND bool_and(distribution IN ('prior', 'gaussian')) AND count(*) <= 201;
