-- Overdispersion: rows that vary more than independent trials or Poisson counts do.

-- The factor by which to divide a group's counts, so that its posterior has the variance that the rows show.
-- residual_squares is sum((y - rate * t)^2) over rows with y events in t trials, model_variance is the variance of
-- sum(y) under independence, and concentration is sum(t^2) / sum(t)^2. The factor is 1 up to threshold standard errors
-- of excess, and applies in full from one more; 3 / df allows for its being an estimate.
CREATE OR REPLACE MACRO _bq_estimate_dispersion(residual_squares, model_variance, concentration, threshold := 1.5e0) AS
    [{'ratio': residual_squares / nullif(model_variance, 0e0), 'concentration': concentration}].list_transform(
        lambda _rows: CASE WHEN _rows['concentration'] < 0.999999e0 AND isfinite(_rows['ratio']) THEN {
            'ratio': _rows['ratio'] / (1e0 - _rows['concentration']),
            'df': greatest(1e0 / _rows['concentration'] - 1e0, 1e0)
        } END
    ).list_transform(lambda _excess: coalesce(
        1e0 + (_excess['ratio'] * (1e0 + 3e0 / _excess['df']) - 1e0)
            * least(greatest((_excess['ratio'] - 1e0) * sqrt(least(_excess['df'], 2e3) / 2e0) - threshold, 0e0), 1e0),
        1e0
    ))[1];

-- An aggregate: the state of rows with y events in t trials. Rows with a NULL are skipped, and one row that is not
-- valid makes the sum of y NaN, which saves an aggregate.
CREATE OR REPLACE MACRO _bq_reduce_counts(y, t, is_valid) AS {
    'row_count': count(y + t)::DOUBLE,
    'y': coalesce(sum(CASE WHEN is_valid THEN y WHEN y + t IS NOT NULL THEN 'NaN'::DOUBLE END), 0e0),
    't': coalesce(sum(CASE WHEN y IS NOT NULL THEN t END), 0e0),
    'yy': sum(CASE WHEN t IS NOT NULL THEN y * y END),
    'yt': sum(y * t),
    'tt': sum(CASE WHEN y IS NOT NULL THEN t * t END)
};

-- The aggregate that merges states of event and trial sums.
CREATE OR REPLACE MACRO _bq_merge_counts(state) AS {
    'row_count': coalesce(sum(state['row_count']), 0e0),
    'y': coalesce(sum(state['y']), 0e0),
    't': coalesce(sum(state['t']), 0e0),
    'yy': sum(state['yy']),
    'yt': sum(state['yt']),
    'tt': sum(state['tt'])
};

-- The dispersion of a state from _bq_reduce_counts.
CREATE OR REPLACE MACRO _bq_estimate_state_dispersion(state, is_binomial) AS
    _bq_estimate_dispersion(
        state['yy'] - state['y'] / state['t'] * (2e0 * state['yt'] - state['y'] / state['t'] * state['tt']),
        CASE WHEN is_binomial THEN state['y'] * (1e0 - state['y'] / state['t']) ELSE state['y'] END,
        state['tt'] / state['t'] / state['t']
    );

CREATE OR REPLACE MACRO _bq_describe_overdispersion(is_binomial) AS
    CASE WHEN is_binomial
        THEN 'widened, as the rows vary more than independent trials do'
        ELSE 'widened, as the counts vary more than Poisson counts do'
    END;
