-- Splits the log odds of each row's predicted class over the runner-up among the features.
-- A positive contribution favours the predicted class, and a skipped value gives 0. The contributions and
-- prior_log_odds add up to the whole log odds. A row with no model, or a model with one class, gets NULLs.
-- Returns: the rows, plus contributions (a MAP from feature to log odds), prior_log_odds, explained_class (the
--   predicted one), runner_up, and word_contributions: for text features, a list of STRUCT(log_odds, word, feature),
--   largest first.
-- Example: WITH model AS (FROM nb_fit('penguins', 'species', features := ['island', 'body_mass_g']))
--   SELECT DISTINCT island, explained_class, runner_up, contributions['island'] FROM nb_explain('penguins', 'model')
CREATE OR REPLACE MACRO nb_explain(source, model, group_by := [], prefix := '') AS TABLE
    WITH _bq_nb_input AS NOT MATERIALIZED (FROM query(_bq_rows_sql('nb_explain', source, group_by))),
    _bq_nb_model AS (FROM query(_bq_nb_build_model_query('nb_explain', model, group_by, '_bq_nb_input'))),
    _bq_nb_matched AS MATERIALIZED (FROM _bq_nb_match_terms('nb_explain', '_bq_nb_input', '_bq_nb_model')),
    _bq_nb_explained AS (
        SELECT *, CASE WHEN _bq_has_text AND _bq_second IS NOT NULL THEN list_reverse_sort(list_transform(
            _bq_word_log_odds,
            lambda _word: {
                'log_odds': _word['log_odds'],
                'word': _bq_flat_words[_word['word_index']],
                'feature': _bq_column_names[_word['column_index']]
            }
        )) END AS _bq_word_contributions
        FROM (
            SELECT *, flatten(_bq_words) AS _bq_flat_words
            FROM _bq_nb_explain_rows('_bq_nb_input', '_bq_nb_matched', len(group_by) > 0)
        )
    )
    FROM _bq_per_row(
        'nb_explain', '_bq_nb_explained',
        ['contributions', 'prior_log_odds', 'explained_class', 'runner_up', 'word_contributions'], prefix, [
            '_bq_contributions', '_bq_prior_log_odds', '_bq_classes.labels[_bq_class_offset + _bq_best]',
            '_bq_classes.labels[_bq_class_offset + _bq_second]', '_bq_word_contributions'
        ]
    );
