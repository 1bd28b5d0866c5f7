-- Quantiles of t = ln(x / (1 - x)) where x is Beta(a, b), by a root search on the logarithm of one tail.
-- list_reduce([u, v], lambda ...) binds two numbers at once, which is faster than a STRUCT's fields.

-- The z with P(Z > z) = exp(-w^2), within 0.002.
CREATE OR REPLACE MACRO _bq_approximate_normal_deviate(w) AS
    1.4142136e0 * w - (2.4091221e0 + w * (0.7679881e0 + w * 0.003386e0)) / (1e0 + w * (1.7239364e0 + w * 0.2283828e0));

-- Abramowitz and Stegun's formula 26.5.22, for shapes of at least 1.
CREATE OR REPLACE MACRO _bq_beta_normal_guess(p, a, b) AS
    ln(a / b) + list_reduce(
        [
            list_transform([sqrt(-_bq_ln(p))], lambda _dw: _bq_approximate_normal_deviate(_dw))[1],
            CASE WHEN least(a, b) >= 1e0 THEN 4e0 / (1e0 / (a - 0.5e0) + 1e0 / (b - 0.5e0)) END
        ],
        lambda _dz, _dh: (1e0 / (b - 0.5e0) - 1e0 / (a - 0.5e0)) * (_dz * _dz + 2e0 - 4e0 / _dh) / 6e0
            - 2e0 * _dz * sqrt(_dh + (_dz * _dz - 3e0) / 6e0) / _dh
    );

-- The odds are a ratio of two Gamma variables. Bounding each gives a start for small shapes and far tails.
CREATE OR REPLACE MACRO _bq_beta_low_guess(log_p, a, b) AS
    (log_p + lgamma(a + 1e0)) / a - ln(b + sqrt(-2e0 * b * log_p) - log_p);

-- An approximation of ln P(X <= x) less the log peak where the sides meet, from the first term of the fraction.
-- It is needed only where a exceeds b: otherwise the median is on the lower side.
CREATE OR REPLACE MACRO _bq_beta_log_split(a, b) AS
    CASE WHEN a > b THEN
        a * _bq_small_log1p(2e0 * (b / a - 1e0) / (a + b + 4e0)) + b * ln((1e0 + 2e0 / b) / (1e0 + 4e0 / (a + b)))
        + ln((1e0 + 1e0 / a) * (a + b + 4e0) / (3e0 * a - b + 4e0))
    END;

-- A search stays on the side that holds its root.
CREATE OR REPLACE MACRO _bq_beta_root_side(p, shapes, sign, log_peak, log_split, guess) AS
    CASE WHEN p > exp(log_peak + log_split)
        THEN {
            'log_p': ln(1e0 - p), 'a': shapes[2], 'b': shapes[1], 'sign': -sign, 'log_peak': log_peak, 'guess': -guess
        }
        ELSE {'log_p': _bq_ln(p), 'a': shapes[1], 'b': shapes[2], 'sign': sign, 'log_peak': log_peak, 'guess': guess}
    END;

-- The largest t that a search may reach, slightly into the other side.
CREATE OR REPLACE MACRO _bq_beta_root_ceiling(a, b) AS ln((a + 4e0) / greatest(b - 0.5e0, 1.5e0));

-- A root that has converged is scaled by this power of two. That marks it without the cost of a STRUCT in the loop.
CREATE OR REPLACE MACRO _bq_converged() AS 4.149515568880993e180;

-- One step from t, given Newton's step for the log tail and decay, that function's second derivative over its first.
-- The step is taken as if the slope changed exponentially, which is exact in both far tails.
-- Close to the root, a cubic term makes the error of fourth order.
CREATE OR REPLACE MACRO _bq_beta_root_step(t, newton, decay, a, b) AS
    CASE WHEN abs(newton) * (1e0 - decay + sqrt(_bq_beta_curvature(t, a, b))) < 0.02e0
        THEN _bq_converged() * (t + newton * (
            0.25e0 + 1.125e0 / (1.5e0 + newton * decay)
            + newton * newton * ((_bq_beta_slope(exp(t), a, b) - decay) * decay + _bq_beta_curvature(t, a, b)) / 6e0
        ))
        ELSE least(t + _bq_small_log1p(least(greatest(newton * decay, -0.9e0), 1e9)) / decay,
            _bq_beta_root_ceiling(a, b))
    END;

-- Minus the second derivative of the log density of t.
CREATE OR REPLACE MACRO _bq_beta_curvature(t, a, b) AS (a + b) / (2e0 + 2e0 * cosh(t));

-- Newton's step and the decay at t. goal is ln p minus the log peak.
CREATE OR REPLACE MACRO _bq_beta_root_slopes(t, goal, a, b) AS
    list_transform(
        [{
            'goal': goal - _bq_beta_log_drop(exp(t), t, a, b),
            'slope': _bq_beta_slope(exp(t), a, b),
            'ratio': _bq_beta_tail_ratio(exp(t), a, b, 4.6e0)
        }],
        lambda _df: [(_df['goal'] - ln(_df['ratio'])) * _df['ratio'], least(_df['slope'] - 1e0 / _df['ratio'], -1e-30)]
    )[1];

-- Even a step that is skipped costs something, so ordinary problems, which need one or two, are allowed fewer.
CREATE OR REPLACE MACRO _bq_beta_root_search(log_p, log_peak, guess, a, b) AS
    list_reduce(
        range(CASE WHEN least(a, b) >= 1e0 AND log_p > -10e0 THEN 4 ELSE 16 END)::DOUBLE[],
        lambda _dt, _dunused: CASE WHEN abs(_dt) > 1e100 THEN _dt ELSE list_reduce(
            _bq_beta_root_slopes(_dt, log_p - log_peak, a, b),
            lambda _dnewton, _ddecay: _bq_beta_root_step(_dt, _dnewton, _ddecay, a, b)
        ) END,
        least(greatest(guess, _bq_beta_low_guess(log_p, a, b)), _bq_beta_root_ceiling(a, b))
    );

-- Prepares a search for each of a list of STRUCT(p, shapes, sign), with p up to 1/2.
CREATE OR REPLACE MACRO _bq_beta_searches(lower_tails) AS
    list_transform(
        list_transform(lower_tails, lambda _dv: {
            'p': _dv['p'],
            'shapes': _dv['shapes'],
            'sign': _dv['sign'],
            'log_peak': list_reduce(_dv['shapes'], lambda _da, _db: _bq_beta_log_peak(_da, _db)),
            'log_split': list_reduce(_dv['shapes'], lambda _da, _db: _bq_beta_log_split(_da, _db)),
            'guess': _bq_beta_normal_guess(_dv['p'], _dv['shapes'][1], _dv['shapes'][2])
        }),
        lambda _dv: _bq_beta_root_side(
            _dv['p'], _dv['shapes'], _dv['sign'], _dv['log_peak'], _dv['log_split'], _dv['guess']
        )
    );

-- sign times the quantile, scaled if it has converged. a and b are the search's own. Binding them in a lambda first
-- makes it run faster and plan slower, so the caller chooses.
CREATE OR REPLACE MACRO _bq_beta_root(search, a, b) AS
    search['sign'] * CASE WHEN isfinite(search['log_p'] + search['log_peak'])
        THEN _bq_beta_root_search(search['log_p'], search['log_peak'], search['guess'], a, b)
        ELSE search['log_p'] + search['log_peak']
    END;

CREATE OR REPLACE MACRO _bq_unscaled(root) AS CASE WHEN abs(root) > 1e100 THEN root / _bq_converged() ELSE root END;
