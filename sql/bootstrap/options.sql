-- The arguments and options of the bootstrap functions.

-- An optional integer argument, or an error unless it is within its limits.
CREATE OR REPLACE MACRO _bq_check_optional_integer(caller, name, value, minimum, maximum) AS
    CASE WHEN value IS NOT NULL
        THEN _bq_check_integer(caller, name, value, minimum, maximum, 'Leave it out to get the default.')
    END;

-- The checked options, as the STRUCT that resampling.read_options reads.
CREATE OR REPLACE MACRO _bq_blb_check_options(caller, level, seed, subsets, subset_size, resamples) AS
    CASE
        WHEN coalesce(subsets::DOUBLE, 10) * resamples > 1e6 AND resamples <= 100000 AND coalesce(subsets, 0) <= 1000
            OR coalesce(subsets::DOUBLE, 10) * coalesce(resamples, 200) * subset_size > 2e10 AND subset_size <= 1e7
        THEN _bq_raise(caller || ': subsets times resamples must be at most a million, '
            || 'and times subset_size at most 20 billion; got '
            || concat_ws(' x ', coalesce(subsets, 10), coalesce(resamples, 200), subset_size) || '. Lower one of them.')
        ELSE {
            'level': _bq_check_level(caller, level),
            'seed': hash(_bq_check_seed(caller, seed)),
            'subsets': _bq_check_optional_integer(caller, 'subsets', subsets, 1, 1000),
            'subset_size': _bq_check_optional_integer(caller, 'subset_size', subset_size, 10, 10000000),
            'resamples': _bq_check_optional_integer(caller, 'resamples', resamples, 20, 100000),
            'threads': current_setting('threads')::BIGINT
        }
    END;

-- True, after evaluating every check in options. Reading one field would let the optimizer drop the others.
CREATE OR REPLACE MACRO _bq_blb_is_valid(options) AS hash(options) >= 0;

-- An argument that was left out has the type of a bare NULL. Inside a list that type is known early enough
-- for the planner to drop the aggregates that it makes unnecessary.
CREATE OR REPLACE MACRO _bq_blb_is_absent(argument) AS typeof([argument]) = typeof([NULL]);

CREATE OR REPLACE MACRO _bq_blb_is_pair(stat) AS stat IN ('ratio', 'corr', 'diff');

-- 0 if the argument was left out, NULL for a NULL cluster, and otherwise an odd number.
CREATE OR REPLACE MACRO _bq_blb_hash_cluster(cluster) AS
    CASE WHEN _bq_blb_is_absent(cluster) THEN 0::UBIGINT WHEN cluster IS NOT NULL
        THEN _bq_hash(cluster) | 1::UBIGINT END;

-- value as a DOUBLE, or an error that shows the conversion if it is a date, a time or an interval.
CREATE OR REPLACE MACRO _bq_blb_check_number(caller, name, value) AS
    CASE WHEN regexp_matches(typeof(value), '^(DATE|TIME|INTERVAL)')
        THEN _bq_raise(concat(
            caller, ': ', name, ' must be a number; got ', typeof(value),
            '. Convert it, such as to seconds with epoch(', name, ').'
        ))
        ELSE value::DOUBLE
    END;

-- DuckDB would read any number but 0 as true, and so pool the arms of a test that has three.
CREATE OR REPLACE MACRO _bq_blb_check_treated(caller, treated) AS
    _bq_check(
        caller, treated, treated IS NULL OR (TRY_CAST(treated AS DOUBLE) IN (0, 1)) IS TRUE,
        'treated must be true or false, or 1 or 0', 'Pass a condition, such as arm = ''new''.'
    )::DOUBLE;

CREATE OR REPLACE MACRO _bq_blb_check_q(caller, q) AS
    _bq_check(
        caller, q, (q > 0 AND q < 1) IS TRUE, 'q must be between 0 and 1', 'For the 90th percentile, pass 0.9.'
    )::DOUBLE;

-- The stat of a total.
CREATE OR REPLACE MACRO _bq_blb_get_sum_stat(fixed_count) AS CASE WHEN fixed_count THEN 'fixed_sum' ELSE 'sum' END;

-- memory_limit in bytes. The native aggregates keep their states within it.
CREATE OR REPLACE MACRO _bq_blb_get_memory_limit() AS
    coalesce(TRY(parse_formatted_bytes(current_setting('memory_limit')))::DOUBLE, 'inf'::DOUBLE);

-- The last argument of the native aggregate of smooth statistics. 0 selects an option's default.
CREATE OR REPLACE MACRO _bq_blb_pack_options(stat, cluster, options) AS
    [
        _bq_blb_get_memory_limit(), (NOT _bq_blb_is_absent(cluster))::DOUBLE,
        list_position(['mean', 'sum', 'fixed_sum', 'sd', 'ratio', 'corr', 'diff'], stat)
    ] || list_transform([options], lambda _options: [
        _bq_approximate_normal_score(_options['level']), (_options['seed'] >> 11)::DOUBLE,
        coalesce(_options['subsets'], 0), coalesce(_options['subset_size'], 0), coalesce(_options['resamples'], 0)
    ])[1];

-- The last argument of the native aggregate of quantiles.
CREATE OR REPLACE MACRO _bq_blb_pack_quantile_options(q, cluster, options) AS
    [_bq_blb_get_memory_limit(), (NOT _bq_blb_is_absent(cluster))::DOUBLE, q]
        || list_transform([options], lambda _options: [
        _options['level'], _bq_approximate_normal_score(_options['level']), _bq_approximate_normal_score(0.95e0)
    ])[1];
