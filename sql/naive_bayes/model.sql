-- Loads a model table, and computes the terms of its log likelihood.

-- Whether a group's rows are complete. A model may lack entire features, since each is fitted on its own.
-- entry and class are hashes of a row's feature and level, and of its class.
CREATE OR REPLACE MACRO _bq_nb_is_complete(entry, class, is_prior, class_name, feature_level, n, probability) AS
    count(DISTINCT hash(entry, class)) = count(*)
    -- The sum of products factorises if every entry has a row for each class. More DISTINCT counts would be slower.
    AND sum((entry >> 40) * (class >> 40)) * count_if(is_prior)
        = sum(entry >> 40) * coalesce(sum(class >> 40) FILTER (is_prior), -1)
    AND bool_and(NOT is_prior OR class_name IS NOT NULL OR n = 0)
    -- The probabilities of a feature's levels add up to 1 in each class, so their total is an integer for each.
    AND abs(sin(pi() * sum(CASE WHEN feature_level IS NOT NULL THEN probability ELSE 0 END) / count_if(is_prior)))
        < 1e-6 + 1e-9 * count(*);

-- SQL, for query(), that loads a model: see _bq_build_model_query. class_name is a prior's class as text.
-- Format 1 has no feature_type. A reader of CSV or JSON may give levels and classes another type than they were
-- written with, which loses nothing unless they were text.
-- Uses: _bq_nb_is_complete, _bq_format_level, _bq_get_type_family
CREATE OR REPLACE MACRO _bq_nb_build_model_query(caller, model, group_by, source := NULL) AS
    _bq_build_model_query(caller, model, group_by, 'nb_fit', 2, [
        {'name': 'feature', 'type': 'VARCHAR'},
        {'name': 'distribution', 'type': 'VARCHAR'},
        {'name': 'class_label'},
        {
            'name': 'class_name', 'stored_as': 'class_label', 'type': 'VARCHAR',
            'when': 'distribution = ''prior'' AND feature_type::VARCHAR = ''VARCHAR''',
            'default': 'CASE WHEN distribution = ''prior'' THEN class_label::VARCHAR END'
        },
        {
            'name': 'feature_level', 'type': 'VARCHAR',
            'when': 'coalesce(feature_type::VARCHAR, ''VARCHAR'') = ''VARCHAR''',
            'default': '_bq_format_level(feature_level)'
        },
        {'name': 'n', 'type': 'DOUBLE'},
        {'name': 'mean', 'type': 'DOUBLE'},
        {'name': 'variance', 'type': 'DOUBLE'},
        {'name': 'probability', 'type': 'DOUBLE'},
        {'name': 'poisson_rate', 'type': 'DOUBLE'},
        {'name': 'note', 'optional': true},
        {'name': 'sum_squares', 'type': 'DOUBLE'},
        {'name': 'laplace', 'type': 'DOUBLE'},
        {'name': 'fixed_prior', 'type': 'DOUBLE'},
        {'name': 'feature_type', 'type': 'VARCHAR', 'when': 'format_version >= 2'}
    ], '_bq_nb_is_complete(hash(feature, distribution, feature_level), hash(class_label), distribution = ''prior'', '
        || 'class_name, feature_level, n, probability)', source);

-- With laplace 0 a probability can be 0 in every class. The floor keeps such a row's scores finite.
CREATE OR REPLACE MACRO _bq_nb_compute_log(p) AS CASE WHEN p < 1e-300 THEN ln(1e-300) ELSE ln(p) END;

-- What a value x adds to the log likelihood of a class, less what is the same for all classes:
--   gaussian: base + slope * (x - center)^2      poisson, multinomial: base + slope * x
--   bernoulli: base + slope * (x > 0)            prior, a level, a word: base
-- A feature that is ignored has zeros. Scoring, explaining and export-sql all start from these rows.
CREATE OR REPLACE MACRO _bq_nb_compute_terms(model_rows) AS TABLE
    SELECT
        _bq_key, feature, feature_type, distribution, class_label, feature_level,
        -- pandas turns a DATE into a TIMESTAMP.
        CASE WHEN distribution = 'prior' AND feature_type = 'DATE'
            THEN try_cast(class_label AS DATE)::VARCHAR ELSE class_label::VARCHAR
        END AS class_name,
        coalesce(CASE distribution
            WHEN 'gaussian' THEN -0.5 * ln(variance)
            WHEN 'poisson' THEN -poisson_rate
            WHEN 'multinomial' THEN 0
            WHEN 'bernoulli' THEN _bq_nb_compute_log(1 - probability)
            ELSE _bq_nb_compute_log(probability)
        END, 0) AS base,
        coalesce(CASE distribution
            WHEN 'gaussian' THEN -0.5 / variance
            WHEN 'poisson' THEN _bq_nb_compute_log(poisson_rate)
            WHEN 'multinomial' THEN _bq_nb_compute_log(probability)
            WHEN 'bernoulli' THEN _bq_nb_compute_log(probability) - _bq_nb_compute_log(1 - probability)
        END, 0) AS slope,
        coalesce(CASE WHEN distribution = 'gaussian' THEN mean END, 0) AS center
    FROM query_table(model_rows)
    WHERE distribution <> 'prior' OR n > 0;
