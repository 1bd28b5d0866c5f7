-- From a group's summary to the result STRUCT of a smooth statistic. Every engine ends here.
-- docs/methods/bootstrap.md gives the formulas. A summary has these fields:
--   n, unit_count             the number of rows, and of units (rows or clusters)
--   is_finite                 1 if every value is finite, else 0
--   estimate, std_error
--   squares, cubes, fourths   sums of powers of the units' influence values, on any scale
--   minimum, maximum          the range of the units' x
--   minimum_y, maximum_y      the range of their y
--   first, second             fits from _bq_fit_tails of the statistic's linear components, on that scale
--   lower_score, upper_score  the resampled bounds in standard errors, or NULL for their closed-form limit

-- The limit of a BCa bound, in standard errors, at the normal score z (DiCiccio and Efron 1992).
CREATE OR REPLACE MACRO _bq_compute_bca_score(acceleration, z) AS
    (acceleration + z) / pow(greatest(1e0 - acceleration * (acceleration + z), 0.5e0), 2);

-- The normal quantile of (1 + level) / 2, within 2e-6. It is planned many times faster than _bq_normal_quantile.
CREATE OR REPLACE MACRO _bq_approximate_normal_score(level) AS
    list_transform([sqrt(-ln((1e0 - level) / 2e0))], lambda _w: 1.4142135624e0 * _w
        - (3.05090361e0 + _w * (8.48328996e0 + _w * (1.90285582e0 + _w * 0.0120625233e0)))
        / (1e0 + _w * (5.87191747e0 + _w * (5.03858324e0 + _w * 0.580095978e0)))
    )[1];

-- The quantile of Student's t with the tail probability of the normal score z > 0, after Hill (1970). For df >= 2 and
-- levels up to 99% it is within 2%. It is planned many times faster than _bq_student_t_quantile.
CREATE OR REPLACE MACRO _bq_approximate_t_quantile(z, df) AS
    -- 2 / (coth(y / 2) - 1) is exp(y) - 1, with y written once.
    sqrt(2e0 * df / (1e0 / tanh(pow(
        z / (1e0 + (z * z + 3e0) / (48e0 * pow(df - 0.5e0, 2e0) + (10e0 + 2.2e0 * z * z) * pow(df, 0.65e0))), 2e0
    ) / (2e0 * df - 1e0)) - 1e0));

-- Satterthwaite's degrees of freedom: n - 1 for normal data, and fewer where a few units carry the variance.
CREATE OR REPLACE MACRO _bq_compute_degrees_of_freedom(squares, fourths, unit_count) AS
    greatest(least(2e0 / greatest(fourths / pow(squares, 2) - 1e0 / unit_count, 1e-30), unit_count - 1e0), 1e0);

CREATE OR REPLACE MACRO _bq_blb_not_finite_note() AS 'a value is NaN, infinite or too large';

CREATE OR REPLACE MACRO _bq_blb_no_variation_note() AS
    'no resample differs from the estimate, so no interval can be estimated';

CREATE OR REPLACE MACRO _bq_blb_too_few_note() AS 'too few rows or clusters for an interval';

-- A list of one STRUCT: the summary, plus z, lower_bca and upper_bca (the bounds in standard errors), offset_scale
-- (the standard error, widened as in a t interval) and reason, which says why the group has no interval. A std_error
-- up to tolerance * |estimate| is rounding error.
CREATE OR REPLACE MACRO _bq_blb_add_offsets(summary, level, min_units, tolerance, undefined_note) AS
    list_transform([struct_insert(summary, z := _bq_approximate_normal_score(level))], lambda _s: struct_insert(
        _s,
        acceleration := _s['cubes'] / (6e0 * pow(_s['squares'], 1.5e0)),
        df := _bq_compute_degrees_of_freedom(_s['squares'], _s['fourths'], _s['unit_count']),
        min_count := least(_s['first']['unit_count'], _s['second']['unit_count'])
    )).list_transform(lambda _s: struct_insert(
        _s,
        offset_scale := _s['std_error'] * _bq_approximate_t_quantile(_s['z'], _s['df']) / _s['z'],
        lower_bca := least(coalesce(_s['lower_score'], _bq_compute_bca_score(_s['acceleration'], -_s['z'])), 0e0),
        upper_bca := greatest(coalesce(_s['upper_score'], _bq_compute_bca_score(_s['acceleration'], _s['z'])), 0e0),
        reason := CASE
            WHEN coalesce(_s['n'], 0e0) = 0e0 THEN 'no data'
            WHEN _s['is_finite'] = 0 OR isinf(_s['estimate']) THEN _bq_blb_not_finite_note()
            WHEN isfinite(_s['estimate']) IS NOT TRUE THEN undefined_note
            WHEN _s['min_count'] < min_units THEN _bq_blb_too_few_note()
            WHEN isfinite(_s['std_error']) IS NOT TRUE THEN _bq_blb_not_finite_note()
            WHEN _s['std_error'] <= tolerance * abs(_s['estimate']) THEN _bq_blb_no_variation_note()
        END
    ));

-- The result STRUCT, from that list with lower, upper and max_tail_index added. An infinite bound becomes NULL, and
-- unbounded_note says why.
CREATE OR REPLACE MACRO _bq_blb_format_result(
    intervals, unbounded_note := 'the tail is too heavy for a finite bound: the true value may not exist'
) AS
    list_transform(intervals, lambda _s: {
        'estimate': CASE WHEN _s['n'] * _s['is_finite'] > 0e0 AND isfinite(_s['estimate']) THEN _s['estimate'] END,
        'std_error': CASE WHEN _s['reason'] IS NULL THEN _s['std_error'] END,
        'lower': CASE WHEN _s['reason'] IS NULL AND isfinite(_s['lower']) THEN _s['lower'] END,
        'upper': CASE WHEN _s['reason'] IS NULL AND isfinite(_s['upper']) THEN _s['upper'] END,
        'n': coalesce(_s['n']::BIGINT, 0),
        'note': coalesce(_s['reason'], CASE
            WHEN NOT isfinite(_s['upper'] - _s['lower']) THEN unbounded_note
            WHEN _s['min_count'] < 10e0 THEN 'fewer than 10 rows or clusters: the interval may be too narrow'
            WHEN 2.5e0 * _s['fourths'] > pow(_s['squares'], 2e0)
                THEN 'a few extreme values dominate: the interval may be too narrow'
            WHEN _s['max_tail_index'] >= 0.4e0
                THEN 'the tail is heavy: the interval is extended for values that the sample may lack'
        END)
    })[1];

-- An amount on the scale of the influence values, in the units of the estimate.
CREATE OR REPLACE MACRO _bq_blb_scale_extension(summary, extension) AS
    extension * summary['std_error'] / sqrt(summary['squares']);

-- The result for a statistic with one linear component. From 10 units on, the BCa bounds are clamped to the summary's
-- minimum and maximum.
CREATE OR REPLACE MACRO _bq_blb_finish_linear(summaries) AS
    _bq_blb_format_result(list_transform(summaries, lambda _s: struct_insert(
        _s, extension := _bq_blb_scale_extension(_s, _bq_compute_tail_extension(_s['first']))
    )).list_transform(lambda _s: struct_insert(
        _s,
        lower := least(_s['extension'], 0e0) + greatest(
            _s['estimate'] + _s['offset_scale'] * _s['lower_bca'],
            CASE WHEN _s['unit_count'] >= 10e0 THEN _s['minimum'] END
        ),
        upper := greatest(_s['extension'], 0e0) + least(
            _s['estimate'] + _s['offset_scale'] * _s['upper_bca'],
            CASE WHEN _s['unit_count'] >= 10e0 THEN _s['maximum'] END
        ),
        max_tail_index := _s['first']['tail_index']
    )));

CREATE OR REPLACE MACRO _bq_blb_finish_mean(state, level) AS
    _bq_blb_finish_linear(_bq_blb_add_offsets(state, level, 2e0, 0e0, _bq_blb_not_finite_note()));

-- A total keeps the sign that all of its values have.
CREATE OR REPLACE MACRO _bq_blb_finish_sum(state, level) AS
    _bq_blb_finish_linear(list_transform(
        _bq_blb_add_offsets(state, level, 2e0, 1e-15, _bq_blb_not_finite_note()),
        lambda _s: struct_update(
            _s, minimum := CASE WHEN _s['minimum'] >= 0e0 THEN 0e0 END,
            maximum := CASE WHEN _s['maximum'] <= 0e0 THEN 0e0 END
        )
    ));

-- The result for a user's own statistic, from the fields that udfs/bootstrap/custom.py returns.
CREATE OR REPLACE MACRO _bq_blb_finish_custom(state, level) AS
    _bq_blb_finish_linear(list_transform(
        _bq_blb_add_offsets(
            list_transform([state], lambda _s: struct_insert(
                _s, minimum := NULL::DOUBLE, maximum := NULL::DOUBLE, first := _s, second := _s
            ))[1],
            level, 2e0, 0e0, 'the statistic has no value for this group'
        ),
        lambda _s: struct_update(_s, reason := CASE WHEN _s['failed_fraction'] > 0.2e0
            THEN format('the statistic has no value in {:.0f}% of resamples', 100 * _s['failed_fraction'])
            ELSE _s['reason']
        END)
    ));
