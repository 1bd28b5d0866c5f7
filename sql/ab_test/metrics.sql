-- A metric is a STRUCT of the options that define one outcome's analysis. ab_test has one, and ab_scorecard a list.

-- Casts by field name, so that an absent field is NULL.
CREATE OR REPLACE MACRO _bq_ab_cast_metrics(metrics) AS
    metrics::STRUCT(
        name VARCHAR, outcome VARCHAR, trials VARCHAR, model VARCHAR, per VARCHAR, covariate VARCHAR, cap DOUBLE,
        q DOUBLE, margin DOUBLE, lower_is_better BOOLEAN, shrink BOOLEAN, independent_trials BOOLEAN, level DOUBLE,
        prior_alpha DOUBLE, prior_beta DOUBLE, prior_shape DOUBLE, prior_rate DOUBLE, prior_mean DOUBLE,
        prior_n DOUBLE, prior_sd DOUBLE
    )[];

-- The metrics of ab_test: a list of one.
CREATE OR REPLACE MACRO _bq_ab_wrap_metric(
    outcome, trials, model, per, covariate, cap, q, margin, lower_is_better, shrink, independent_trials, level,
    prior_alpha, prior_beta, prior_shape, prior_rate, prior_mean, prior_n, prior_sd
) AS
    _bq_ab_cast_metrics([{
        'outcome': outcome, 'trials': trials, 'model': model, 'per': per, 'covariate': covariate, 'cap': cap, 'q': q,
        'margin': margin, 'lower_is_better': lower_is_better, 'shrink': shrink,
        'independent_trials': independent_trials, 'level': level, 'prior_alpha': prior_alpha, 'prior_beta': prior_beta,
        'prior_shape': prior_shape, 'prior_rate': prior_rate, 'prior_mean': prior_mean, 'prior_n': prior_n,
        'prior_sd': prior_sd
    }]);

-- The metrics of ab_scorecard, where level and shrink are the defaults of each. A column's name stands for a metric.
CREATE OR REPLACE MACRO _bq_ab_list_metrics(metrics, level, shrink) AS
    list_transform(
        _bq_ab_cast_metrics(CASE WHEN typeof(metrics) = 'VARCHAR[]'
            THEN _bq_ab_cast_metrics(list_transform(metrics::VARCHAR[], lambda _name: {'outcome': _name}))
            WHEN typeof(metrics) LIKE 'STRUCT(%)[]' THEN _bq_ab_cast_metrics(metrics)
        END),
        lambda _metric: struct_update(
            _metric,
            name := coalesce(_metric['name'], concat_ws(' / ', _metric['outcome'], _metric['per'])),
            level := coalesce(_metric['level'], level::DOUBLE),
            shrink := coalesce(_metric['shrink'], shrink::BOOLEAN),
            lower_is_better := coalesce(_metric['lower_is_better'], false)
        )
    );

-- The model, which sets the outcomes that are valid.
CREATE OR REPLACE MACRO _bq_ab_get_model(metric) AS
    coalesce(
        metric['model'],
        CASE WHEN coalesce(metric['per'], metric['covariate'], metric['cap']::VARCHAR) IS NULL
            THEN 'rate' ELSE 'mean'
        END
    );

-- The model whose posterior is used. A ratio or an adjusted outcome is a mean of influence values.
CREATE OR REPLACE MACRO _bq_ab_get_estimator(metric) AS
    CASE WHEN coalesce(metric['per'], metric['covariate']) IS NULL THEN _bq_ab_get_model(metric) ELSE 'mean' END;

CREATE OR REPLACE MACRO _bq_ab_suggest_model(model) AS
    CASE
        WHEN lower(model) = 'ratio' THEN 'For a ratio, name the denominator''s column: per := ''sessions''.'
        WHEN lower(model) = 'cuped' THEN 'For CUPED, name the earlier column: covariate := ''past_spend''.'
        WHEN regexp_full_match(lower(model), 'median|percentile|[pq]\d+')
            THEN 'For a percentile, pass model := ''quantile'' and, for the 90th, q := 0.9.'
        WHEN lower(model) IN ('binomial', 'binary', 'beta', 'conversion', 'proportion') THEN 'Did you mean ''rate''?'
        WHEN lower(model) IN ('normal', 'average', 'avg') THEN 'Did you mean ''mean''?'
        WHEN lower(model) = 'poisson' THEN 'Did you mean ''count''?'
        ELSE 'Did you mean ''' || _bq_find_nearest(model, ['rate', 'count', 'mean', 'revenue', 'quantile']) || '''?'
    END;

-- The message for a metric m whose options are invalid or do not combine, or else NULL.
CREATE OR REPLACE MACRO _bq_ab_describe_metric_error(m, model) AS
    CASE
        WHEN m['outcome'] IS NULL THEN 'outcome must name a column; got NULL.'
        -- DuckDB evaluates `control = 'a'` as a comparison, and passes the result by position.
        WHEN 'false' IN (m['trials'], model)
            THEN 'an option was passed with =, which DuckDB reads as a comparison. '
                || 'Write it with :=, as in control := ''a''.'
        WHEN model NOT IN ('rate', 'count', 'mean', 'revenue', 'quantile')
            THEN 'model must be one of rate, count, mean, revenue, quantile; got ' || model || '. '
                || _bq_ab_suggest_model(model)
        WHEN m['trials'] IS NOT NULL AND coalesce(m['per'], m['cap']::VARCHAR) IS NOT NULL
            THEN 'per and cap need one row for each unit; got trials too. Pass the denominator as per alone.'
        WHEN m['trials'] IS NOT NULL AND m['model'] NOT IN ('rate', 'count')
            THEN 'trials goes with the models rate and count; got model ''' || model
                || '''. Pass one row per user, and for a ratio name its denominator in per.'
        WHEN m['independent_trials'] AND m['covariate'] IS NOT NULL
            OR m['independent_trials'] IS NOT NULL AND (model NOT IN ('rate', 'count') OR m['per'] IS NOT NULL)
            THEN 'independent_trials goes with the models rate and count, without per or covariate; got model '''
                || model || '''.'
        WHEN model = 'quantile' AND coalesce(m['per'], m['covariate'], m['cap']::VARCHAR) IS NOT NULL
            THEN 'model ''quantile'' takes no per, covariate or cap, which adjust a mean. '
                || 'For a quantile of a ratio, compute the ratio in a view.'
        WHEN model = 'rate' AND m['cap'] IS NOT NULL
            THEN 'cap does not apply to model ''rate'', whose outcomes are bounded. '
                || 'Pass model := ''revenue'' or ''mean''.'
        WHEN NOT (m['cap'] > 0 AND m['cap'] <= 1)
            THEN 'cap must be a quantile, above 0 and at most 1; got ' || m['cap'] || '. For the top 0.1%, pass 0.999.'
        WHEN NOT (m['q'] > 0 AND m['q'] < 1)
            THEN 'q must be between 0 and 1; got ' || m['q'] || '. For the 90th percentile, pass 0.9.'
        WHEN m['q'] <> 0.5 AND model <> 'quantile'
            THEN 'q goes with model := ''quantile''; got model ''' || model || '''.'
        WHEN NOT (m['margin'] >= 0 AND m['margin'] < 1)
            THEN 'margin must be a relative loss, at least 0 and under 1; got ' || m['margin'] || '. For 2%, pass 0.02.'
        WHEN m['lower_is_better'] IS NULL THEN 'lower_is_better must be true or false; got NULL.'
        WHEN m['shrink'] IS NULL THEN 'shrink must be true or false; got NULL.'
        WHEN coalesce(
            CASE WHEN model NOT IN ('rate', 'revenue') THEN coalesce(m['prior_alpha'], m['prior_beta']) END,
            CASE WHEN model <> 'count' THEN coalesce(m['prior_shape'], m['prior_rate']) END,
            CASE WHEN model <> 'mean' THEN coalesce(m['prior_mean'], m['prior_n'], m['prior_sd']) END
        ) IS NOT NULL
            THEN 'the prior must suit the model; got one that ''' || model || ''' does not use. Pass prior_alpha and '
                || 'prior_beta for rate and revenue, prior_shape and prior_rate for count, and prior_mean, prior_n and '
                || 'prior_sd for mean.'
        WHEN coalesce(m['per'], m['covariate']) IS NOT NULL
            AND coalesce(m['prior_alpha'], m['prior_beta'], m['prior_shape'], m['prior_rate'], m['prior_n']) IS NOT NULL
            THEN 'per and covariate take no prior, since a prior describes the unadjusted outcome.'
    END;

-- The list metrics, or an error.
CREATE OR REPLACE MACRO _bq_ab_check_metrics(caller, metrics, group_by) AS
    list_transform(
        list_transform(
            metrics, lambda _metric: {'options': _metric, 'model': _bq_ab_get_model(_metric)}
        ).list_transform(lambda _metric: {
            'options': _metric['options'],
            'error': coalesce(
                _bq_ab_describe_metric_error(_metric['options'], _metric['model']),
                CASE WHEN _metric['options']['shrink'] AND len(group_by) = 0
                    THEN 'shrink pools the segments of group_by; got no group_by.'
                END
            )
        }),
        lambda _m: CASE
            WHEN _m['error'] IS NOT NULL
                THEN error(concat(caller, ': ', 'metric ''' || _m['options']['name'] || ''': ', _m['error']))
            WHEN [
                _bq_check_level(caller, _m['options']['level']),
                _bq_check_shape(caller, 'prior_alpha', _m['options']['prior_alpha']),
                _bq_check_shape(caller, 'prior_beta', _m['options']['prior_beta']),
                _bq_check_shape(caller, 'prior_shape', _m['options']['prior_shape']),
                _bq_check_non_negative(caller, 'prior_rate', _m['options']['prior_rate']),
                _bq_build_normal_prior(
                    caller, _m['options']['prior_mean'], _m['options']['prior_n'], _m['options']['prior_sd']
                )['n']
            ][1] > 0 THEN _m['options']
        END
    );

-- The list metrics of ab_scorecard, or an error about its form. given is the user's argument.
CREATE OR REPLACE MACRO _bq_ab_check_metric_list(given, metrics) AS
    [{
        'metrics': metrics,
        'fields': regexp_extract_all(typeof(given), '(?:STRUCT\(|, )"?([^"(),]+?)"? [A-Z"]', 1),
        'known': regexp_extract_all(typeof(_bq_ab_cast_metrics(NULL)), '(?:\(|, )"?(\w+)', 1)
    }].list_transform(lambda _list: struct_insert(
        _list,
        unknown := list_filter(_list['fields'], lambda _field: NOT list_contains(_list['known'], lower(_field)))[1],
        names := list_transform(_list['metrics'], lambda _metric: _metric['name'])
    )).list_transform(lambda _list: CASE
        WHEN (len(_list['metrics']) BETWEEN 1 AND 100) IS NOT TRUE THEN error(
            'ab_scorecard: metrics must be a list of 1 to 100 STRUCTs, such as [{''outcome'': ''bought''}]; got '
            || coalesce(len(_list['metrics']) || ' of them', typeof(given)) || '.'
        )
        WHEN _list['unknown'] IS NOT NULL THEN error(
            'ab_scorecard: a metric has no field ' || _list['unknown'] || '. '
            || CASE WHEN lower(_list['unknown']) IN ('control', 'allocation', 'group_by')
                THEN 'Pass it to ab_scorecard itself.'
                ELSE 'Did you mean ' || _bq_find_nearest(_list['unknown'], _list['known']) || '?'
            END
        )
        WHEN list_unique(_list['names']) < len(_list['names']) THEN error(
            'ab_scorecard: each metric needs a distinct name; got ' || _list['names']::VARCHAR
            || '. Add a ''name'' field.'
        )
        ELSE _list['metrics']
    END)[1];
