-- The bounds of the standard deviation, the correlation, the ratio and the difference. interval.sql has the rest.

-- The fraction by which the tail extends a component's sum of squares.
CREATE OR REPLACE MACRO _bq_blb_compute_variance_extension(component) AS
    _bq_compute_tail_extension(component, 2) / component['squares'];

-- The fraction by which a second-order statistic's outer bound is widened. A skewed sample understates its kurtosis.
CREATE OR REPLACE MACRO _bq_blb_compute_skew_allowance(component) AS
    2.5e0 * abs(component['cubes']) / pow(component['squares'], 1.5e0);

-- A lower limit of the chi-square quantile at (1 - level) / 2, over df: the larger of the Wilson-Hilferty approximation
-- and the inverse of the first terms of the distribution function's series.
CREATE OR REPLACE MACRO _bq_blb_approximate_chi_square_ratio(level, z, df) AS
    greatest(
        pow(1e0 - 2e0 / (9e0 * df) - z * sqrt(2e0 / (9e0 * df)), 3e0),
        2e0 / df / (pow((1e0 - level) / 2e0 * gamma(df / 2e0 + 1e0), -2e0 / df) - 2e0 / (df + 2e0))
    );

-- A sample of under 30 units does not show its tails, so its upper bound is at least that for normal data.
CREATE OR REPLACE MACRO _bq_blb_finish_sd(state, level) AS
    _bq_blb_format_result(list_transform(
        _bq_blb_add_offsets(
            struct_insert(state, level := level), level, 3e0, 1e-13, 'a standard deviation needs two rows'
        ),
        lambda _s: struct_insert(
            _s,
            lower := greatest(_s['estimate'] + _s['offset_scale'] * _s['lower_bca'], 0e0),
            upper := _s['estimate'] * sqrt(greatest(
                _bq_blb_compute_variance_extension(_s['first']) + pow(
                    1e0 + _s['offset_scale'] * _s['upper_bca'] / _s['estimate']
                        * (1e0 + _bq_blb_compute_skew_allowance(_s['first'])),
                    2e0
                ),
                CASE WHEN _s['unit_count'] BETWEEN 3e0 AND 29e0
                    THEN 1e0 / _bq_blb_approximate_chi_square_ratio(_s['level'], _s['z'], _s['unit_count'] - 1e0)
                END
            )),
            max_tail_index := 2e0 * _s['first']['tail_index']
        )
    ).list_transform(lambda _s: struct_update(
        -- Equal values have influence values of 0 / 0.
        _s, reason := CASE WHEN _s['estimate'] = 0e0 THEN _bq_blb_no_variation_note() ELSE _s['reason'] END
    )));

-- The bounds are set on Fisher's scale, atanh(r). A value that the sample lacks could move r in either direction.
CREATE OR REPLACE MACRO _bq_blb_finish_corr(state, level) AS
    _bq_blb_format_result(list_transform(
        _bq_blb_add_offsets(state, level, 4e0, 1e-13, 'x or y does not vary'),
        lambda _s: struct_insert(
            _s,
            center := atanh(least(greatest(_s['estimate'], -1e0), 1e0)),
            fisher_scale := _s['offset_scale'] / (1e0 - pow(_s['estimate'], 2e0))
                * sqrt(_s['unit_count'] / greatest(_s['unit_count'] - 3e0, 1e0)),
            allowance := _s['estimate']
                * greatest(_bq_blb_compute_skew_allowance(_s['first']), _bq_blb_compute_skew_allowance(_s['second'])),
            extension := abs(_s['estimate']) / 2e0 * ln(1e0 + greatest(
                _bq_blb_compute_variance_extension(_s['first']), _bq_blb_compute_variance_extension(_s['second']), 0e0
            ))
        )
    ).list_transform(lambda _s: struct_insert(
        _s,
        lower := CASE WHEN NOT isfinite(_s['extension']) THEN '-inf'::DOUBLE ELSE tanh(
            _s['center'] + _s['fisher_scale'] * _s['lower_bca'] * (1e0 - least(_s['allowance'], 0e0)) - _s['extension']
        ) END,
        upper := CASE WHEN NOT isfinite(_s['extension']) THEN 'inf'::DOUBLE ELSE tanh(
            _s['center'] + _s['fisher_scale'] * _s['upper_bca'] * (1e0 + greatest(_s['allowance'], 0e0))
                + _s['extension']
        ) END,
        max_tail_index := 2e0 * greatest(_s['first']['tail_index'], _s['second']['tail_index'])
    )));

-- The slope of a ratio's influence values on one of its two components, at most 1. Where x is proportional to y,
-- their extreme values cancel and it is near 0.
CREATE OR REPLACE MACRO _bq_blb_compute_slope(summary, component, other) AS
    least((summary['squares'] + component['squares'] - other['squares']) / greatest(2e0 * component['squares'], 1e-300),
        1e0);

-- A bound's offset is its linear approximation d over 1 + curvature * d, which is infinite if the denominator reaches
-- zero first. As in Fieller's interval, a denominator of both signs whose total could be zero leaves no bound.
CREATE OR REPLACE MACRO _bq_blb_finish_ratio(state, level) AS
    _bq_blb_format_result(
        list_transform(_bq_blb_add_offsets(state, level, 2e0, 1e-13, 'the denominator adds up to zero'),
            lambda _s: struct_insert(
            _s,
            components := list_filter(
                [
                    struct_insert(_s['first'], slope := _bq_blb_compute_slope(_s, _s['first'], _s['second'])),
                    struct_insert(_s['second'], slope := _bq_blb_compute_slope(_s, _s['second'], _s['first']))
                ],
                lambda _component: _component['slope'] > 0.1e0
            ),
            curvature := coalesce(
                (_s['first']['squares'] - _s['second']['squares'] - _s['squares'])
                    / nullif(2e0 * _s['squares'] * _s['estimate'], 0e0),
                0e0
            ),
            is_unbounded := _s['minimum_y'] < 0e0 AND _s['maximum_y'] > 0e0
                AND _bq_blb_scale_extension(_s, _s['z'] * sqrt(_s['second']['squares'])) > abs(_s['estimate'])
        )).list_transform(lambda _s: struct_insert(
            _s,
            extensions := list_transform(
                _s['components'],
                lambda _component: _bq_blb_scale_extension(
                    _s, _component['slope'] * _bq_compute_tail_extension(_component)
                )
            ),
            offsets := list_transform(
                [_s['lower_bca'] * _s['offset_scale'], _s['upper_bca'] * _s['offset_scale']],
                lambda _d: CASE WHEN _s['is_unbounded'] OR _s['curvature'] * _d <= -1e0
                    THEN _d * 'inf'::DOUBLE ELSE _d / (1e0 + _s['curvature'] * _d)
                END
            )
        )).list_transform(lambda _s: struct_insert(
            _s,
            lower := greatest(
                _s['estimate'] + _s['offsets'][1] + least(list_min(_s['extensions']), 0e0),
                CASE WHEN least(_s['minimum'], _s['minimum_y']) >= 0e0 THEN 0e0 END
            ),
            upper := _s['estimate'] + _s['offsets'][2] + greatest(list_max(_s['extensions']), 0e0),
            max_tail_index := list_max(list_transform(_s['components'], lambda _component: _component['tail_index']))
        )),
        'the denominator could be zero, or the tail is too heavy for a finite bound'
    );

-- The signed extension for an arm that is too small to show the rare values of the other arm. An arm with no variation
-- may lack z^2 of them, as in Wilson's interval. Otherwise it borrows the other arm's variance.
CREATE OR REPLACE MACRO _bq_blb_compute_arm_extension(summary, arm, other) AS
    CASE
        WHEN arm['squares'] <= 1e-20 * other['squares']
        THEN -pow(summary['z'], 2e0) * other['cubes'] / other['squares'] * other['unit_count'] / arm['unit_count']
        WHEN arm['unit_count'] < other['unit_count'] AND other['squares'] > 0e0
        THEN -sign(other['cubes']) * summary['z'] * (sqrt(summary['squares'] + greatest(
            other['squares'] * (other['unit_count'] / arm['unit_count'] - 1e0) * least(
                (other['unit_count'] * other['fourths'] / pow(other['squares'], 2e0) - 3e0) / arm['unit_count'], 1e0
            ) - arm['squares'],
            0e0
        )) - sqrt(summary['squares']))
        ELSE 0e0
    END;

CREATE OR REPLACE MACRO _bq_blb_finish_diff(state, level) AS
    _bq_blb_format_result(list_transform(
        _bq_blb_add_offsets(state, level, 2e0, 1e-13, 'it needs both treated and untreated rows'),
        lambda _s: struct_insert(_s, extensions := flatten(list_transform(
            [{'arm': _s['first'], 'other': _s['second']}, {'arm': _s['second'], 'other': _s['first']}],
            lambda _arms: [
                _bq_compute_tail_extension(_arms['arm']),
                _bq_blb_compute_arm_extension(_s, _arms['arm'], _arms['other']), 0e0
            ]
        )))
    ).list_transform(lambda _s: struct_insert(
        _s,
        lower := _s['estimate'] + _s['offset_scale'] * _s['lower_bca']
            + _bq_blb_scale_extension(_s, list_min(_s['extensions'])),
        upper := _s['estimate'] + _s['offset_scale'] * _s['upper_bca']
            + _bq_blb_scale_extension(_s, list_max(_s['extensions'])),
        max_tail_index := greatest(_s['first']['tail_index'], _s['second']['tail_index'])
    )));
