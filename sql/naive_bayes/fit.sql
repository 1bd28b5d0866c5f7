-- nb_fit: one pass over the rows (reduce.sql), then arithmetic on the statistics (finish.sql).

-- The statistics of source, which is a CTE or a chunk of rows.
CREATE OR REPLACE MACRO _bq_nb_reduce(
    source, label, features, categorical, bernoulli, poisson, multinomial, text, weight, group_by, exclude
) AS TABLE
    WITH _bq_nb_training AS NOT MATERIALIZED (
        FROM query(_bq_nb_build_training_query('nb_fit', source, label, weight, group_by))
    )
    FROM _bq_nb_reduce_rows('nb_fit', '_bq_nb_training', label, _bq_nb_build_plan(
        'nb_fit', label, list_append(_bq_check_names('nb_fit', 'group_by', group_by), weight),
        features, exclude, categorical, bernoulli, poisson, multinomial, text
    ), weight IS NOT NULL);

-- The model, from merged statistics.
CREATE OR REPLACE MACRO _bq_nb_finish(statistics, laplace, class_priors, group_by) AS TABLE
    WITH _bq_nb_checked AS (FROM _bq_nb_reject_identifiers('nb_fit', statistics)),
    _bq_nb_fitted AS (FROM _bq_nb_estimate_parameters('nb_fit', '_bq_nb_checked', laplace, class_priors))
    FROM _bq_nb_format_model('nb_fit', '_bq_nb_fitted', group_by);

-- Fits a naive Bayes classifier to each group, in one pass.
-- label is a column's name, or a formula that adds and removes columns, such as 'y ~ a + b' or 'y ~ . - id'.
-- Numbers are Gaussian; text, booleans and enums are categorical. To model a column otherwise, list it in categorical,
-- bernoulli (present if above 0), poisson, multinomial (counts that form one bag) or text (split by tokens). A listed
-- column is a feature whether or not features names it, and '*' in a list stands for all features not listed elsewhere.
-- NULL, NaN and infinity are skipped cell by cell. Dates and columns that look like identifiers are rejected by name:
-- list them in exclude. laplace is added to every count. class_priors is 'uniform' or a MAP from each class to its
-- prior probability; by default these are the classes' frequencies. weight names a column of frequency weights.
-- Returns: the model, a row for each class of each feature or level: the keys, feature, distribution, class_label,
--   feature_level, n, mean, variance, probability, poisson_rate, note, and what nb_predict and nb_merge need
--   (sum_squares, laplace, fixed_prior, feature_type, format_version). The rows whose distribution is 'prior' hold
--   the classes' prior probabilities.
-- Example: FROM nb_fit('penguins', 'species', features := ['island', 'bill_length_mm'])
-- Stages:
--   reduce statistics = _bq_nb_reduce OR _bq_nb_build_gaussian_query
--   merge statistics = _bq_nb_merge_statistics
--   finish_all _bq_nb_finish
CREATE OR REPLACE MACRO nb_fit(
    source, label, features := NULL, laplace := 1, class_priors := NULL, categorical := [], bernoulli := [],
    poisson := [], multinomial := [], text := [], weight := NULL, group_by := [], exclude := []
) AS TABLE
    WITH _bq_nb_source AS NOT MATERIALIZED (FROM query_table(_bq_check_source('nb_fit', source))),
    _bq_nb_statistics AS MATERIALIZED (
        FROM _bq_nb_reduce(
            '_bq_nb_source', label, features, categorical, bernoulli, poisson, multinomial, text, weight, group_by,
            exclude
        )
    )
    FROM _bq_nb_finish('_bq_nb_statistics', laplace, class_priors, group_by);
