-- Cross-validation with no refit: one pass reduces each fold, and a fold's model merges the statistics of the others.

-- SQL for the rows of _bq_nb_build_training_query, with _bq_key widened to {group, fold}. Rows are assigned to folds
-- in turn, class by class, in the order of a hash of their values. Equal rows are interchangeable, so the result does
-- not depend on row order. Clusters are assigned whole. A key's hash alone gives its fold, which needs no sort.
-- Uses: _bq_hash, _bq_make_hashable, _bq_user_columns
CREATE OR REPLACE MACRO _bq_nb_build_fold_query(caller, source, label, weight, group_by, folds, cluster, key, seed) AS
    format(
        'SELECT * EXCLUDE (_bq_order) REPLACE (struct_pack("group" := _bq_key, fold := ({} % {})::INTEGER) AS _bq_key) '
        || 'FROM (SELECT *, hash(hash({}, {}::BIGINT)) AS _bq_order FROM ({}) AS _bq_source)',
        CASE
            WHEN cluster IS NOT NULL THEN 'dense_rank() OVER (PARTITION BY _bq_key ORDER BY _bq_order)'
            WHEN key IS NOT NULL THEN '_bq_order'
            WHEN len(group_by) > 0 THEN 'row_number() OVER (PARTITION BY _bq_key ORDER BY _bq_label, _bq_order)'
            ELSE 'row_number() OVER (ORDER BY _bq_label, _bq_order)'  -- twice as fast as with one partition
        END,
        _bq_check_integer(caller, 'folds', folds, 2, 200),
        coalesce(
            '_bq_hash(' || _bq_column(coalesce(cluster, key)) || ')',
            'hash(UNPACK(_bq_make_hashable(COLUMNS(_bq_user_columns()))))'
        ),
        _bq_check_seed(caller, seed),
        _bq_nb_build_training_query(caller, source, label, weight, group_by)
    );

-- For each fold of the CTE named folded, the matched terms of the model of the other folds.
CREATE OR REPLACE MACRO _bq_nb_fit_folds(caller, folded, label, plan, is_weighted, laplace, class_priors) AS TABLE
    WITH _bq_nb_folds AS MATERIALIZED (SELECT DISTINCT _bq_key, _bq_label FROM query_table(folded)),
    -- Too many classes would be rejected fold by fold, but only after far more work.
    _bq_nb_counted AS NOT MATERIALIZED (
        FROM query_table(folded) WHERE (
            SELECT _bq_nb_check_class_count(caller, max(class_count))
            FROM (SELECT count(DISTINCT _bq_label) AS class_count FROM _bq_nb_folds GROUP BY _bq_key['group'])
        )
    ),
    _bq_nb_per_fold AS MATERIALIZED (FROM _bq_nb_reduce_rows(caller, '_bq_nb_counted', label, plan, is_weighted)),
    _bq_nb_other_folds AS (
        SELECT held_out._bq_key, other.* EXCLUDE (_bq_key)
        FROM (SELECT DISTINCT _bq_key FROM _bq_nb_folds) AS held_out
        JOIN _bq_nb_reject_identifiers(caller, '_bq_nb_per_fold') AS other
            ON other._bq_key['group'] IS NOT DISTINCT FROM held_out._bq_key['group']
            AND other._bq_key['fold'] <> held_out._bq_key['fold']
    ),
    _bq_nb_statistics AS (FROM _bq_nb_merge_statistics('_bq_nb_other_folds')),
    _bq_nb_models AS (FROM _bq_nb_estimate_parameters(caller, '_bq_nb_statistics', laplace, class_priors))
    FROM _bq_nb_match_terms(caller, folded, '_bq_nb_models');

-- The index of label among its group's classes, from 1. A slice of labels would copy all of it for each row.
CREATE OR REPLACE MACRO _bq_nb_find_class(labels, class_offset, class_count, label) AS
    list_position(list_transform(range(class_count), lambda _class: labels[class_offset + _class + 1]), label);

-- Each labelled row's evidence under the model of the other folds. source is a CTE. The scores of any subset of the
-- features are log_prior plus their evidence, so a search over subsets needs no more fits. actual is the index of the
-- true class.
CREATE OR REPLACE MACRO _bq_nb_compute_held_out_evidence(
    caller, source, label, plan, group_by, folds, cluster, key, seed, laplace
) AS TABLE
    WITH _bq_nb_folded AS MATERIALIZED (
        FROM query(_bq_nb_build_fold_query(caller, source, label, NULL, group_by, folds, cluster, key, seed))
    ),
    _bq_nb_matched AS MATERIALIZED (FROM _bq_nb_fit_folds(caller, '_bq_nb_folded', label, plan, false, laplace, NULL))
    SELECT
        e._bq_key['group'] AS _bq_key,
        list_select(_bq_column_names, _bq_result['columns']) AS features,
        _bq_nb_find_class(_bq_classes['labels'], _bq_class_offset, _bq_class_count, _bq_label) AS actual,
        _bq_result['log_prior'] AS log_prior,
        _bq_result['evidence'] AS evidence
    FROM _bq_nb_compute_evidence('_bq_nb_folded', '_bq_nb_matched', true) AS e
    -- A test of _bq_class_count alone would let DuckDB reorder the joins, and copy the whole model beside each row.
    WHERE CASE WHEN _bq_label IS NOT NULL THEN _bq_class_count END IS NOT NULL;

-- The rows of _bq_nb_classify_rows for source, a CTE, each scored by the model of the other folds.
CREATE OR REPLACE MACRO _bq_nb_classify_out_of_fold(
    caller, source, label, features, folds, laplace, class_priors, categorical, bernoulli, poisson, multinomial, text,
    weight, cluster, key, seed, group_by, exclude
) AS TABLE
    WITH _bq_nb_folded AS MATERIALIZED (
        FROM query(_bq_nb_build_fold_query(caller, source, label, weight, group_by, folds, cluster, key, seed))
    ),
    _bq_nb_matched AS MATERIALIZED (
        FROM _bq_nb_fit_folds(caller, '_bq_nb_folded', label, _bq_nb_build_plan(
            caller, label, list_concat([weight, cluster, key], _bq_check_names(caller, 'group_by', group_by)),
            features, exclude, categorical, bernoulli, poisson, multinomial, text
        ), weight IS NOT NULL, laplace, class_priors)
    )
    FROM _bq_nb_classify_rows('_bq_nb_folded', '_bq_nb_matched', true);

-- Returns out-of-fold predictions: each row is classified by the naive Bayes model of the other folds.
-- Use them to draw curves, to choose a threshold or to recalibrate, none of which may use a model's own training rows.
-- It takes the arguments of nb_cross_validate, and draws the same folds. Rows with no label are scored too.
-- Returns: the rows, plus the columns that nb_predict adds, and fold, from 1.
-- Example: SELECT log_loss(Species, probabilities) FROM nb_cross_predict('iris', 'Species')
CREATE OR REPLACE MACRO nb_cross_predict(
    source, label, features := NULL, folds := 5, laplace := 1, class_priors := NULL, categorical := [], bernoulli := [],
    poisson := [], multinomial := [], text := [], weight := NULL, cluster := NULL, key := NULL, seed := 0,
    group_by := [], exclude := [], prefix := ''
) AS TABLE
    WITH _bq_nb_source AS NOT MATERIALIZED (FROM query_table(_bq_check_source('nb_cross_predict', source))),
    _bq_nb_classified AS (
        FROM _bq_nb_classify_out_of_fold(
            'nb_cross_predict', '_bq_nb_source', label, features, folds, laplace, class_priors, categorical, bernoulli,
            poisson, multinomial, text, weight, cluster, key, seed, group_by, exclude
        )
    )
    FROM _bq_per_row(
        'nb_cross_predict', '_bq_nb_classified', ['predicted', 'predicted_probability', 'probabilities', 'fold'],
        prefix,
        list_append(_bq_nb_list_prediction_formulas(), '_bq_key.fold + 1')
    );

-- Returns the accuracy and log loss of naive Bayes on held-out rows: each fold is scored by the model of the others.
-- It takes the options of nb_fit. Folds are stratified by class and drawn by seed. cluster names a column whose rows
-- must stay in one fold, such as a user. key names a unique column: folds then come from its hash, unstratified, which
-- is faster on a large table. A weighted row is held out whole.
-- Returns: the keys, accuracy, log_loss, n (rows scored, or their weight), n_missing (rows with no label), note.
-- Example: FROM nb_cross_validate('iris', 'Species', folds := 150)
CREATE OR REPLACE MACRO nb_cross_validate(
    source, label, features := NULL, folds := 5, laplace := 1, class_priors := NULL, categorical := [], bernoulli := [],
    poisson := [], multinomial := [], text := [], weight := NULL, cluster := NULL, key := NULL, seed := 0,
    group_by := [], exclude := []
) AS TABLE
    WITH _bq_nb_source AS NOT MATERIALIZED (FROM query_table(_bq_check_source('nb_cross_validate', source))),
    _bq_nb_scored AS (
        SELECT
            scored._bq_key['group'] AS _bq_key, _bq_label, _bq_weight,
            _bq_classes['labels'][_bq_class_offset + _bq_result['best']] AS _bq_predicted,
            _bq_result['probabilities'][
                _bq_nb_find_class(_bq_classes['labels'], _bq_class_offset, _bq_class_count, _bq_label)
            ] AS _bq_probability
        FROM _bq_nb_classify_out_of_fold(
            'nb_cross_validate', '_bq_nb_source', label, features, folds, laplace, class_priors, categorical, bernoulli,
            poisson, multinomial, text, weight, cluster, key, seed, group_by, exclude
        ) AS scored
        WHERE _bq_weight > 0
    ),
    _bq_nb_validated AS (
        SELECT
            _bq_key,
            sum(_bq_scored * (_bq_predicted = _bq_label)::DOUBLE) / sum(_bq_scored) AS accuracy,
            sum(_bq_scored * _bq_compute_log_loss(_bq_probability)) / sum(_bq_scored) AS log_loss,
            coalesce(sum(_bq_scored), 0) AS n,
            count(*) - count(_bq_label) AS n_missing,
            CASE
                WHEN count(_bq_scored) = 0 THEN 'too few labelled rows or clusters for two folds'
                WHEN count(_bq_scored) > count(_bq_probability)
                    THEN 'a class occurs in one fold only, where it cannot be predicted'
            END AS note
        FROM (
            SELECT *, CASE WHEN _bq_label IS NOT NULL AND _bq_predicted IS NOT NULL THEN _bq_weight END AS _bq_scored
            FROM _bq_nb_scored
        )
        GROUP BY _bq_key
    )
    FROM _bq_per_group('nb_cross_validate', '_bq_nb_validated', group_by);
