-- Scaling and one-hot encoding. Both write one expression for each column that they make.

-- template, once for each name, with {index} as its position and {column} as the column.
CREATE OR REPLACE MACRO _bq_encoding_repeat_sql(names, template) AS
    _bq_comma_list(list_transform(
        names, lambda _each, _index: replace(replace(template, '{index}', _index::VARCHAR), '{column}',
            _bq_column(_each))
    ));

-- The squares of extreme values overflow or underflow.
CREATE OR REPLACE MACRO _bq_encoding_compute_moments(x) AS {
    'center': CASE WHEN min(x) = max(x) THEN min(x) ELSE favg(x) END,
    'scale': CASE WHEN min(x) = max(x) THEN 1 ELSE nullif(_bq_to_finite(stddev_samp(x)), 0) END
};

-- Planning time is quadratic in the number of aggregates. Wide inputs share aggregates, at twice the cost per value.
CREATE OR REPLACE MACRO _bq_encoding_is_wide(width) AS width > 200;

-- SQL for each feature's scaled value.
CREATE OR REPLACE MACRO _bq_encoding_build_scaled_sql(width) AS
    CASE WHEN _bq_encoding_is_wide(width)
        THEN list_transform(
            generate_series(1, width), lambda _nth_x: format('(_bq_x{0} - _bq_centers[{0}]) / _bq_scales[{0}]', _nth_x)
        )
        ELSE list_transform(generate_series(1, width), lambda _nth_x: format(
            '(_bq_x{0} - _bq_moments{0}[''center'']) / _bq_moments{0}[''scale'']', _nth_x
        ))
    END;

-- The rows of a CTE, with its features as _bq_x1, _bq_x2 and so on.
CREATE OR REPLACE MACRO _bq_encoding_add_numbers(rows, features) AS TABLE
    FROM query(
        'SELECT *, ' || _bq_encoding_repeat_sql(features, '_bq_to_finite({column}) AS _bq_x{index}') || ' FROM '
            || rows
        || ' AS _bq_source WHERE _bq_features_check_numeric(''standardize'', ['
        || _bq_comma_list(list_transform(features, lambda _feature: _bq_literal(_feature))) || '], ['
        || _bq_encoding_repeat_sql(features, 'typeof({column})') || '])'
    );

CREATE OR REPLACE MACRO _bq_encoding_list_moments(numbers) AS TABLE
    SELECT
        _bq_key, list(_bq_moments['center'] ORDER BY _bq_index) AS _bq_centers,
        list(_bq_moments['scale'] ORDER BY _bq_index) AS _bq_scales
    FROM (
        SELECT _bq_key, _bq_index, _bq_encoding_compute_moments(_bq_value) AS _bq_moments
        FROM (
            SELECT _bq_key, unnest(_bq_values) AS _bq_value, unnest(range(len(_bq_values))) AS _bq_index
            FROM (SELECT _bq_key, [UNPACK(COLUMNS('^_bq_x'))] AS _bq_values FROM query_table(numbers))
        )
        GROUP BY _bq_key, _bq_index
    )
    GROUP BY _bq_key;

CREATE OR REPLACE MACRO _bq_standardize(source, features, fit_on, group_by, prefix) AS TABLE
    WITH _bq_scale_rows AS (FROM query(_bq_rows_sql('standardize', source, group_by))),
    _bq_scale_training AS (FROM query(_bq_rows_sql('standardize', coalesce(fit_on, source), group_by))),
    _bq_scale_numbers AS (FROM _bq_encoding_add_numbers('_bq_scale_rows', features)),
    _bq_scale_known AS (FROM _bq_encoding_add_numbers('_bq_scale_training', features)),
    _bq_scale_moments AS (
        FROM query(CASE WHEN _bq_encoding_is_wide(len(features))
            THEN 'FROM _bq_encoding_list_moments(''_bq_scale_known'')'
            ELSE 'SELECT _bq_key, ' || _bq_encoding_repeat_sql(features,
                '_bq_encoding_compute_moments(_bq_x{index}) AS _bq_moments{index}')
                || ' FROM _bq_scale_known GROUP BY _bq_key'
        END)
    ),
    _bq_scale_result AS (FROM _bq_join_per_group('_bq_scale_numbers', '_bq_scale_moments', group_by)),
    -- This keeps the columns in place. * REPLACE takes a time that grows with the square of their number.
    _bq_scale_column_order AS (FROM query(_bq_rows_sql('standardize', source, group_by)) WHERE false),
    _bq_scale_added AS (
        FROM _bq_per_row('standardize', '_bq_scale_result', features, prefix,
            _bq_encoding_build_scaled_sql(len(features)))
    )
    FROM query(CASE WHEN prefix <> '' THEN 'FROM _bq_scale_added' ELSE
        'SELECT COLUMNS(_bq_user_columns()) FROM (FROM _bq_scale_column_order UNION ALL BY NAME SELECT * EXCLUDE ('
        || _bq_comma_list(list_transform(features, lambda _feature: _bq_identifier(_feature))) || '), '
        || _bq_comma_list(list_transform(
            list_zip(_bq_encoding_build_scaled_sql(len(features)), features),
            lambda _pair: _pair[1] || ' AS ' || _bq_identifier(_pair[2])
        )) || ' FROM _bq_scale_result)'
    END);

-- Puts columns on one scale: each value becomes its distance from its group's mean, in standard deviations.
-- fit_on names the table whose means and deviations to use, such as the training rows. The deviation has divisor
-- n - 1. A column that is constant in a group is only centred. NULL and non-finite values give NULL, as does a group
-- that fit_on lacks.
-- Returns: the rows, with the features replaced; or, with a prefix, kept, and the scaled columns added.
-- Example: FROM standardize('penguins', ['bill_length_mm', 'body_mass_g'], group_by := ['species'])
CREATE OR REPLACE MACRO standardize(source, features, fit_on := NULL, group_by := [], prefix := '') AS TABLE
    FROM _bq_standardize(source, _bq_features_check_listed('standardize', features, group_by), fit_on, group_by,
        prefix);

CREATE OR REPLACE MACRO _bq_encoding_check_levels(levels) AS
    _bq_check(
        'one_hot', _bq_check_names('one_hot', 'levels', levels), (len(levels) BETWEEN 1 AND 5000) IS TRUE,
        'levels must list 1 to 5,000 values'
    );

-- DuckDB would round the level 1.5 to match an integer.
CREATE OR REPLACE MACRO _bq_encoding_build_indicator_sql(level) AS
    concat(
        '(_bq_feature = ', _bq_literal(level), ')::TINYINT',
        CASE WHEN TRY_CAST(level AS DOUBLE) % 1 <> 0
            THEN ' * (NOT _bq_features_is_integer(typeof(_bq_feature)))::TINYINT'
        END
    );

-- Turns a category into columns of zeros and ones, one for each listed level.
-- Listing the levels gives training rows and new rows the same columns. A value that is not listed is 0 in all of
-- them, and NULL stays NULL. group_by changes nothing.
-- Returns: the rows, plus a TINYINT column FEATURE_LEVEL for each level.
-- Example: FROM one_hot('penguins', 'island', ['Biscoe', 'Dream', 'Torgersen'])
CREATE OR REPLACE MACRO one_hot(source, feature, levels, group_by := [], prefix := '') AS TABLE
    WITH _bq_hot_rows AS (
        FROM query(_bq_rows_sql('one_hot', source, group_by,
            _bq_features_check_roles('one_hot', MAP {'feature': feature})))
    )
    FROM _bq_per_row(
        'one_hot', '_bq_hot_rows',
        list_transform(_bq_encoding_check_levels(levels), lambda _level: feature || '_' || _level), prefix,
        list_transform(levels::VARCHAR[], lambda _level: _bq_encoding_build_indicator_sql(_level))
    );
