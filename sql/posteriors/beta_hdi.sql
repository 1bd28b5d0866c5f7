-- The shortest interval of a Beta distribution: the one whose ends have equal density.
--
-- With a <= b, the search is over s, the log of the probability below the interval over that above it.
-- The residual, the difference between the ends' log densities, rises with s, almost in a straight line, and is not
-- negative at 0.

-- Scalar: posteriors.beta_hdi.find_split(DOUBLE, DOUBLE, DOUBLE) -> DOUBLE

-- The shapes are sorted. Where the density is highest at an edge, s is -inf; where it is flat, the tails are equal.
-- The far end of the bracket is an estimate of the residual, never evaluated: below it, the lower end is 0 to 260
-- digits.
CREATE OR REPLACE MACRO _bq_hdi_start_search(a, b, is_mirrored, tail_mass) AS {
    'a': a,
    'b': b,
    'is_mirrored': is_mirrored,
    'tail_mass': tail_mass,
    's': CASE WHEN a > 1e0 OR (a = 1e0 AND b = 1e0) THEN 0e0 ELSE -_bq_infinity() END,
    'previous_s': NULL::DOUBLE,
    'previous_residual': NULL::DOUBLE,
    'far_s': -600e0,
    'far_residual': -600e0 * (a - 1e0) / a,
    'logits': NULL::DOUBLE[],
    'is_done': a + b + tail_mass IS NULL
};

-- logits holds the log odds of the lower end, and of 1 minus the upper end.
CREATE OR REPLACE MACRO _bq_hdi_compute_residual(logits, a, b) AS
    (a - 1e0) * (_bq_softplus(logits[2]) - _bq_softplus(-logits[1]))
    + (b - 1e0) * (_bq_softplus(-logits[2]) - _bq_softplus(logits[1]));

CREATE OR REPLACE MACRO _bq_softplus(t) AS greatest(t, 0e0) + _bq_small_log1p(exp(-abs(t)));

-- The Illinois form of false position: an end of the bracket that does not move has its residual halved.
CREATE OR REPLACE MACRO _bq_hdi_update_bracket(search, logits, residual) AS {
    'logits': logits,
    'residual': residual,
    'far_s': CASE WHEN residual * search['previous_residual'] < 0e0 THEN search['previous_s'] ELSE search['far_s'] END,
    'far_residual': CASE
        WHEN residual * search['previous_residual'] < 0e0 THEN search['previous_residual']
        WHEN search['previous_s'] IS NULL THEN search['far_residual']
        ELSE search['far_residual'] / 2e0
    END
};

CREATE OR REPLACE MACRO _bq_hdi_compute_step(search, bracket) AS
    (bracket['far_s'] - search['s']) * bracket['residual'] / (bracket['residual'] - bracket['far_residual']);

CREATE OR REPLACE MACRO _bq_hdi_compute_bounds(search, s) AS
    _bq_logit_beta_quantiles([
        {'p': search['tail_mass'] * _bq_logistic(s), 'a': search['a'], 'b': search['b']},
        {'p': search['tail_mass'] * _bq_logistic(-s), 'a': search['b'], 'b': search['a']}
    ]);

CREATE OR REPLACE MACRO _bq_hdi_step_search(search) AS
    list_transform(
        list_transform(
            list_transform(
                [_bq_hdi_compute_bounds(search, search['s'])],
                lambda _logits: {
                    'logits': _logits, 'residual': _bq_hdi_compute_residual(_logits, search['a'], search['b'])
                }
            ),
            lambda _trial: _bq_hdi_update_bracket(search, _trial['logits'], _trial['residual'])
        ),
        lambda _bracket: {
            'a': search['a'],
            'b': search['b'],
            'is_mirrored': search['is_mirrored'],
            'tail_mass': search['tail_mass'],
            's': search['s'] + _bq_hdi_compute_step(search, _bracket),
            'previous_s': search['s'],
            'previous_residual': _bracket['residual'],
            'far_s': _bracket['far_s'],
            'far_residual': _bracket['far_residual'],
            'logits': _bracket['logits'],
            'is_done': search['a'] <= 1e0 OR abs(_bq_hdi_compute_step(search, _bracket)) < 1e-9
                OR (search['s'] = 0e0 AND _bracket['residual'] <= 0e0)
        }
    )[1];

-- Searches from the only entry of starts. The result has its is_mirrored and logits.
CREATE OR REPLACE MACRO _bq_hdi_run_search(starts) AS
    list_reduce(
        list_resize(starts, 40),
        lambda _search, _unused: CASE WHEN _search['is_done'] THEN _search ELSE _bq_hdi_step_search(_search) END
    );

CREATE OR REPLACE TEMP MACRO _bq_hdi_run_search(starts) AS
    list_transform(
        list_transform(starts, lambda _search: struct_insert(_search, root := CASE
            WHEN _search['a'] > 1e0 AND NOT _search['is_done']
                THEN _py_posteriors_beta_hdi_find_split(_search['a'], _search['b'], _search['tail_mass'])
            ELSE _search['s']
        END)),
        lambda _search: {
            'is_mirrored': _search['is_mirrored'],
            'logits': CASE WHEN NOT _search['is_done'] THEN _bq_hdi_compute_bounds(_search, _search['root']) END
        }
    )[1];

-- The highest-density interval of Beta(alpha, beta): the shortest one whose probability is level.
-- It starts at 0 or ends at 1 where the density is highest there, as after no successes under a uniform prior.
-- For Beta(1, 1) it is the central interval.
-- Returns: STRUCT of lower and upper.
-- Example: SELECT unnest(beta_hdi(3, 9))
CREATE OR REPLACE MACRO beta_hdi(alpha, beta, level := 0.95) AS
    list_transform(
        [_bq_hdi_run_search(list_transform(
            [{
                'a': _bq_check_shape('beta_hdi', 'alpha', alpha),
                'b': _bq_check_shape('beta_hdi', 'beta', beta),
                'tail_mass': 1e0 - _bq_check_level('beta_hdi', level)
            }],
            lambda _input: CASE WHEN _input['a'] > _input['b']
                THEN _bq_hdi_start_search(_input['b'], _input['a'], true, _input['tail_mass'])
                ELSE _bq_hdi_start_search(_input['a'], _input['b'], false, _input['tail_mass'])
            END
        ))],
        lambda _search: {
            'lower': _bq_logistic(_search['logits'][1 + _search['is_mirrored']::INTEGER]),
            'upper': _bq_logistic(-_search['logits'][2 - _search['is_mirrored']::INTEGER])
        }
    )[1];
