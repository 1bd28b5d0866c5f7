-- The source's texts, each as _bq_key, _bq_id and _bq_terms.
CREATE OR REPLACE MACRO _bq_bag_tokenize(source, id, text, n, group_by) AS TABLE
    WITH _bq_bag_rows AS (
        FROM query(_bq_rows_sql(
            'bag_of_words', source, group_by, _bq_features_check_roles('bag_of_words', MAP {'id': id, 'text': text})
        ))
        WHERE _bq_text IS NOT NULL AND _bq_check(
            'bag_of_words', text || ' (' || typeof(_bq_text) || ')',
            regexp_matches(typeof(_bq_text), '^(VARCHAR$|ENUM\(|"NULL")'), 'text must be a column of text',
            'Cast it in a view or CTE.'
        ) IS NOT NULL
    )
    -- Every word passes through four hash tables, where a STRUCT for the one group would add a fifth to the time.
    FROM query(format(
        'SELECT {} AS _bq_key, _bq_id, {} AS _bq_terms FROM _bq_bag_rows',
        CASE WHEN len(group_by) = 0 THEN 'true' ELSE '_bq_key' END,
        CASE WHEN _bq_check_integer('bag_of_words', 'n', n, 1, 100) = 1
            THEN 'tokens(_bq_text::VARCHAR)'
            ELSE 'ngrams(_bq_text::VARCHAR, ' || n::INTEGER || ')'
        END
    ));

CREATE OR REPLACE MACRO _bq_bag_count_terms(texts) AS TABLE
    SELECT _bq_key, _bq_id, _bq_term, count(*) AS _bq_count
    FROM (SELECT _bq_key, _bq_id, unnest(_bq_terms) AS _bq_term FROM query_table(texts))
    GROUP BY ALL;

-- The words of each document, with a weight for each: a sparse matrix, in long form.
-- weighting is 'count', 'binary' or 'tf_idf'. TF-IDF is scikit-learn's: the count times
-- 1 + ln((1 + documents) / (1 + documents with the term)), scaled so that each document's squares sum to 1.
-- fit_on names the table that gives the vocabulary and those document counts, such as the training rows; other
-- words are dropped. n := 2 counts pairs of words instead. Rows that share an id are one document.
-- Returns: id, term, weight.
-- Example: FROM bag_of_words('planes', 'tailnum', 'engine', weighting := 'tf_idf')
CREATE OR REPLACE MACRO bag_of_words(
    source, id, text, weighting := 'count', fit_on := NULL, n := 1, group_by := []
) AS TABLE
    WITH _bq_bag_source AS NOT MATERIALIZED (FROM _bq_bag_tokenize(source, id, text, n, group_by)),
    _bq_bag_training AS NOT MATERIALIZED (FROM _bq_bag_tokenize(coalesce(fit_on, source), id, text, n, group_by)),
    _bq_bag_source_counts AS (FROM _bq_bag_count_terms('_bq_bag_source')),
    _bq_bag_training_counts AS (FROM _bq_bag_count_terms('_bq_bag_training')),
    _bq_bag_documents AS (
        SELECT _bq_key, count(*) AS _bq_document_count
        FROM (SELECT DISTINCT _bq_key, _bq_id FROM _bq_bag_training) GROUP BY _bq_key
    ),
    _bq_bag_vocabulary AS (
        SELECT _bq_key, _bq_term, count(*) AS _bq_document_frequency
        FROM query_table(CASE WHEN fit_on IS NULL THEN '_bq_bag_source_counts' ELSE '_bq_bag_training_counts' END)
        GROUP BY ALL
    ),
    _bq_bag_idf AS (
        SELECT _bq_key, _bq_term, 1 + ln((1 + _bq_document_count) / (1 + _bq_document_frequency)) AS _bq_idf
        FROM _bq_join_per_group('_bq_bag_vocabulary', '_bq_bag_documents', group_by)
    ),
    _bq_bag_known AS (
        SELECT _bq_counted.*, _bq_count * _bq_idf AS _bq_tf_idf
        FROM _bq_bag_source_counts AS _bq_counted
        JOIN _bq_bag_idf AS _bq_term_idf
            ON _bq_counted._bq_key IS NOT DISTINCT FROM _bq_term_idf._bq_key
                AND _bq_counted._bq_term = _bq_term_idf._bq_term
    ),
    _bq_bag_tf_idf AS (
        SELECT _bq_counted._bq_key, _bq_counted._bq_id AS "id", _bq_term AS term, _bq_tf_idf / _bq_length AS weight
        FROM _bq_bag_known AS _bq_counted
        JOIN (
            SELECT _bq_key, _bq_id, sqrt(sum(_bq_tf_idf * _bq_tf_idf)) AS _bq_length FROM _bq_bag_known GROUP BY ALL
        ) AS _bq_norm
            ON _bq_counted._bq_key IS NOT DISTINCT FROM _bq_norm._bq_key
                AND _bq_counted._bq_id IS NOT DISTINCT FROM _bq_norm._bq_id
    ),
    _bq_bag_plain AS (
        SELECT
            _bq_key, _bq_id AS "id", _bq_term AS term,
            CASE WHEN weighting = 'binary' THEN 1 ELSE _bq_count END::DOUBLE AS weight
        FROM query_table(CASE WHEN fit_on IS NULL THEN '_bq_bag_source_counts' ELSE '_bq_bag_known' END)
    )
    FROM _bq_per_group(
        'bag_of_words',
        CASE WHEN _bq_check_choice('bag_of_words', 'weighting', weighting, ['count', 'binary', 'tf_idf']) = 'tf_idf'
            THEN '_bq_bag_tf_idf'
            ELSE '_bq_bag_plain'
        END,
        group_by
    );
