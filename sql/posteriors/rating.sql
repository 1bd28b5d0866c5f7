-- Star ratings: the average rating under a Dirichlet posterior. A rating counts as stars - 1 steps above the lowest.

CREATE OR REPLACE MACRO _bq_is_valid_rating(stars, max_stars, weight) AS
    stars BETWEEN 1 AND max_stars AND stars = trunc(stars) AND _bq_is_valid_event_count(weight::DOUBLE, 1e0);

-- steps is NaN where a row is invalid.
CREATE OR REPLACE MACRO _bq_rating_reduce(stars, max_stars, weight) AS {
    'n': coalesce(sum(CASE WHEN stars IS NOT NULL THEN weight::DOUBLE END), 0e0),
    'steps': coalesce(sum(CASE
        WHEN _bq_is_valid_rating(stars, max_stars, weight) THEN (stars::DOUBLE - 1e0) * weight
        WHEN stars IS NOT NULL AND weight IS NOT NULL THEN 'NaN'::DOUBLE
    END), 0e0),
    'squares': coalesce(sum((stars::DOUBLE - 1e0) * (stars::DOUBLE - 1e0) * weight), 0e0)
};

CREATE OR REPLACE MACRO _bq_rating_merge(state) AS {
    'n': coalesce(sum(state['n']), 0e0),
    'steps': coalesce(sum(state['steps']), 0e0),
    'squares': coalesce(sum(state['squares']), 0e0)
};

-- The mean and variance of the average rating depend on the Dirichlet only through its total and the first two moments
-- of the ratings, the prior's included. The interval is that of the Beta, from 1 to max_stars, with the same two.
CREATE OR REPLACE MACRO _bq_rating_finish(state, max_stars, prior_alpha, prior_counts, level) AS
    _bq_take_result(state['n'], [{
        'sample': state,
        'prior': list_transform(
            list_resize(
                coalesce(_bq_check_prior_counts('rating_posterior', prior_counts, max_stars, 'stars'), []),
                _bq_check_integer('rating_posterior', 'max_stars', max_stars, 2, 1000), 0
            ),
            lambda _count: _count + coalesce(
                _bq_check_positive('rating_posterior', 'prior_alpha', prior_alpha), _bq_compute_default_alpha(max_stars)
            )
        ),
        'level': _bq_check_level('rating_posterior', level)
    }].list_transform(lambda _input: {
        'n': CASE WHEN NOT isnan(_input['sample']['steps']) THEN _input['sample']['n'] END,
        'level': _input['level'],
        'max_steps': len(_input['prior']) - 1,
        'total': _input['sample']['n'] + list_sum(_input['prior']),
        'steps': nullif(_input['sample']['steps'], 'NaN'::DOUBLE)
            + list_sum(list_transform(_input['prior'], lambda _count, _star: _count * (_star - 1))),
        'squares': _input['sample']['squares']
            + list_sum(list_transform(_input['prior'], lambda _count, _star: _count * (_star - 1) ^ 2))
    }).list_transform(lambda _sums: struct_insert(
        _sums,
        fraction := _sums['steps'] / _sums['total'] / _sums['max_steps'],
        sd := sqrt(abs(_sums['squares'] - _sums['steps'] ^ 2 / _sums['total']) / _sums['total'] / (_sums['total'] + 1))
    )).list_transform(lambda _fit: struct_insert(
        _fit,
        shape_sum := _fit['fraction'] * (1 - _fit['fraction']) * (_fit['max_steps'] / nullif(_fit['sd'], 0)) ^ 2 - 1
    )).list_transform(lambda _fit: struct_insert(_fit, bounds := _bq_beta_interval(
        _fit['fraction'] * _fit['shape_sum'], (1 - _fit['fraction']) * _fit['shape_sum'], _fit['level']
    ))).list_transform(lambda _fit: {
        'estimate': 1 + _fit['max_steps'] * _fit['fraction'],
        'sd': _fit['sd'],
        'lower': 1 + _fit['max_steps'] * _fit['bounds']['lower'],
        'upper': 1 + _fit['max_steps'] * _fit['bounds']['upper'],
        'n': TRY_CAST(_fit['n'] AS BIGINT),
        'note': CASE
            WHEN _fit['n'] IS NULL THEN 'stars must be integers from 1 to max_stars, and weights non-negative integers'
            WHEN _fit['n'] = 0 THEN 'no data: this is the prior'
        END
    }));

-- The posterior of the average star rating, with its credible interval.
-- Takes integers from 1 to max_stars; for totals, weight is how many gave that rating. NULLs are skipped.
-- The prior is prior_alpha ratings of each kind, plus prior_counts, a list of earlier counts from one star up.
-- prior_alpha defaults to 1, or with more than 5 stars to 5 / max_stars. Sort by lower to rank items.
-- Kind: aggregate
-- Returns: STRUCT of estimate (the posterior mean), sd, lower and upper (equal tails), n (ratings), note.
-- Example: SELECT item, unnest(rating_posterior(stars, weight := votes))
--   FROM (VALUES ('kettle', 5, 2), ('toaster', 5, 60), ('toaster', 4, 30), ('toaster', 1, 5))
--       AS reviews(item, stars, votes)
--   GROUP BY item ORDER BY item
-- Stages:
--   reduce _bq_rating_reduce
--   merge _bq_rating_merge
--   finish _bq_rating_finish
CREATE OR REPLACE MACRO rating_posterior(
    stars, max_stars := 5, weight := 1, prior_alpha := NULL, prior_counts := NULL, level := 0.95
) AS
    _bq_rating_finish(_bq_rating_reduce(stars, max_stars, weight), max_stars, prior_alpha, prior_counts, level);
