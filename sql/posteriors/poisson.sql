-- Counts: the Gamma posterior of a Poisson rate.

CREATE OR REPLACE MACRO _bq_is_valid_event_count(events, exposure) AS
    events >= 0e0 AND events < 9e18 AND events = trunc(events) AND exposure < 1e150
        AND (exposure > 0e0 OR exposure = 0e0 AND events = 0e0);

CREATE OR REPLACE MACRO _bq_poisson_reduce(count, exposure) AS
    _bq_reduce_counts(count::DOUBLE, exposure::DOUBLE, _bq_is_valid_event_count(count::DOUBLE, exposure::DOUBLE));

-- A Gamma variable is the limit of a scaled Beta variable as the second shape grows.
CREATE OR REPLACE MACRO _bq_poisson_finish(state, prior_shape, prior_rate, level) AS
    _bq_take_result(state['t'], _bq_add_beta_bounds([state].list_transform(lambda _state: {
        'n': _state['row_count']::BIGINT,
        'events': nullif(_state['y'], 'NaN'::DOUBLE),
        'exposure': CASE WHEN NOT isnan(_state['y']) THEN _state['t'] END,
        'dispersion': _bq_estimate_state_dispersion(_state, false),
        'prior_shape': _bq_check_shape('poisson_posterior', 'prior_shape', prior_shape),
        'prior_rate': _bq_check_non_negative('poisson_posterior', 'prior_rate', prior_rate)
    }).list_transform(lambda _totals: struct_insert(
        _totals,
        level := _bq_check_level('poisson_posterior', level),
        beta := _bq_infinite_shape(),
        alpha := CASE WHEN _totals['prior_rate'] + _totals['exposure'] > 0e0
            THEN _totals['prior_shape'] + _totals['events'] / _totals['dispersion']
        END,
        rate := CASE WHEN _totals['prior_shape'] IS NOT NULL
            THEN nullif(_totals['prior_rate'] + _totals['exposure'] / _totals['dispersion'], 0e0)
        END
    ))).list_transform(lambda _fit: {
        'estimate': _fit['alpha'] / _fit['rate'],
        'sd': sqrt(_fit['alpha']) / _fit['rate'],
        'lower': _fit['bounds']['lower'] * _bq_infinite_shape() / _fit['rate'],
        'upper': _fit['bounds']['upper'] * _bq_infinite_shape() / _fit['rate'],
        'n': _fit['n'],
        'events': TRY_CAST(_fit['events'] AS BIGINT),
        'exposure': _fit['exposure'],
        'shape': _fit['alpha'],
        'rate': _fit['rate'],
        'note': CASE
            WHEN _fit['events'] IS NULL THEN 'counts must be non-negative integers, and need an exposure above 0'
            WHEN _fit['prior_shape'] + _fit['prior_rate'] IS NULL THEN 'the prior is NULL'
            WHEN _fit['rate'] IS NULL THEN 'no data, and the default prior is flat'
            WHEN _fit['exposure'] = 0e0 THEN 'no data: this is the prior'
            WHEN _fit['dispersion'] > 1e0 THEN _bq_describe_overdispersion(false)
        END
    }));

-- The Gamma posterior of the number of events per unit of exposure, with its credible interval.
-- Takes counts, each beside its exposure: hours, miles or users. Rows with a NULL are skipped.
-- The prior is Gamma(prior_shape, prior_rate): as if prior_shape events had been seen in prior_rate units.
-- The default is flat, so that the unit does not matter; Jeffreys' is prior_shape := 0.5.
-- Where the rows vary more than Poisson counts do, they count as that much less data, and note says so.
-- Kind: aggregate
-- Returns: STRUCT of estimate (the posterior mean), sd, lower and upper (equal tails), n (rows), events, exposure,
--   shape and rate (of the posterior), note.
-- Example: SELECT origin, unnest(poisson_posterior(departures))
--   FROM (SELECT origin, count(*) AS departures FROM flights WHERE dest = 'SEA' GROUP BY origin, month, day)
--   GROUP BY origin ORDER BY origin
-- Stages:
--   reduce _bq_poisson_reduce
--   merge _bq_merge_counts
--   finish _bq_poisson_finish
CREATE OR REPLACE MACRO poisson_posterior(count, exposure := 1, prior_shape := 1, prior_rate := 0, level := 0.95) AS
    _bq_poisson_finish(_bq_poisson_reduce(count, exposure), prior_shape, prior_rate, level);
