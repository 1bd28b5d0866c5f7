-- Scores rows in SQL, for clients with no Python. kernels.sql has the forms that replace these on a Python connection.
-- terms names the result of _bq_nb_match_terms.

-- A numeric feature's value x, clamped so that its term is finite; NULL if it is skipped.
CREATE OR REPLACE MACRO _bq_nb_prepare_number(number, x) AS
    CASE
        WHEN x IS NULL OR NOT isfinite(x) OR (x < 0 AND NOT number['is_gaussian']) THEN NULL
        WHEN number['is_bernoulli'] THEN sign(x)
        ELSE least(greatest(x, -1e150), 1e150)
    END;

-- A row's numeric features, as a list of {term_index, is_gaussian, x}.
CREATE OR REPLACE MACRO _bq_nb_list_numbers(lists, group_id, class_count, codes) AS
    list_transform(lists['numbers'][group_id], lambda _number, _number_index: {
        'term_index': lists['numeric_start'][group_id] + (_number_index - 1) * class_count,
        'is_gaussian': _number['is_gaussian'],
        'x': _bq_nb_prepare_number(_number, codes[_number['column_index']])
    });

-- What an entry of _bq_nb_list_numbers adds to a class's score: see _bq_nb_compute_terms.
CREATE OR REPLACE MACRO _bq_nb_evaluate_number(lists, number, class_index) AS
    CASE WHEN number['x'] IS NULL THEN 0 ELSE greatest(
        lists['base'][number['term_index'] + class_index] + lists['slope'][number['term_index'] + class_index] * CASE
            WHEN number['is_gaussian'] THEN (number['x'] - lists['center'][number['term_index'] + class_index]) ^ 2
            ELSE number['x']
        END,
        -1e300
    ) END;

-- What the levels or words with these first terms add to a class's score.
CREATE OR REPLACE MACRO _bq_nb_sum_bases(lists, term_indices, class_index) AS
    coalesce(list_sum(list_transform(term_indices, lambda _term: lists['base'][_term + class_index])), 0);

-- The rows of _bq_nb_attach_model with _bq_result: the probabilities of the group's classes, the highest of them, and
-- best, its index from 1.
CREATE OR REPLACE MACRO _bq_nb_classify_rows(relation, terms, is_grouped) AS TABLE
    WITH _bq_nb_shifted AS (
        SELECT *, list_concat(_bq_level_terms, flatten(_bq_word_terms)) AS _bq_term_indices, list_transform(
            _bq_lists['numbers'][_bq_group],
            lambda _number: _bq_nb_prepare_number(_number, _bq_codes[_number['column_index']]) - _number['origin']
        ) AS _bq_shifted
        FROM _bq_nb_attach_lists(relation, terms, is_grouped)
    ),
    _bq_nb_powers AS (
        SELECT
            *,
            list_transform(_bq_shifted, lambda _x: coalesce(_x * _x, 0)) AS _bq_power2,
            list_transform(_bq_shifted, lambda _x: coalesce(_x, 0)) AS _bq_power1,
            list_transform(_bq_shifted, lambda _x: (_x IS NOT NULL)::DOUBLE) AS _bq_power0
        FROM _bq_nb_shifted
    ),
    -- Dot products are fast, but large ones cancel and lose digits. Those few are summed again, term by term.
    _bq_nb_scores AS (
        SELECT *, list_transform(
            list_transform(_bq_class_indices, lambda _class: {
                'class': _class,
                'square': list_dot_product(_bq_power2, _bq_lists['squares'][_bq_group + _class]),
                'linear': list_dot_product(_bq_power1, _bq_lists['linears'][_bq_group + _class]),
                'constant': list_dot_product(_bq_power0, _bq_lists['constants'][_bq_group + _class])
            }),
            lambda _sums: _bq_lists['base'][_bq_group + _sums['class']] + coalesce(CASE
                WHEN abs(_sums['square']) + abs(_sums['linear']) + abs(_sums['constant']) < 1e5
                    THEN _sums['square'] + _sums['linear'] + _sums['constant']
                ELSE list_sum(list_transform(
                    _bq_nb_list_numbers(_bq_lists, _bq_group, _bq_class_count, _bq_codes),
                    lambda _entry: _bq_nb_evaluate_number(_bq_lists, _entry, _sums['class'])
                ))
            END, 0) + _bq_nb_sum_bases(_bq_lists, _bq_term_indices, _sums['class'])
        ) AS _bq_scores
        FROM _bq_nb_powers
    ),
    _bq_nb_odds AS (
        SELECT *, list_transform(_bq_scores, lambda _score: exp(_score - _bq_max_score)) AS _bq_odds
        FROM (SELECT *, list_max(_bq_scores) AS _bq_max_score FROM _bq_nb_scores)
    )
    SELECT *, {
        'probabilities': list_transform(_bq_odds, lambda _odds: _odds / _bq_total),
        'highest': 1 / _bq_total,
        'best': list_position(_bq_scores, _bq_max_score)
    } AS _bq_result
    FROM (SELECT *, list_sum(_bq_odds) AS _bq_total FROM _bq_nb_odds);

-- The MAP from the names that follow the first class_offset to probabilities.
-- map() spends most of its time checking that each row's keys differ. A cast from a STRUCT does not, but needs the
-- keys when the query is planned, so it serves the two usual binary labels.
CREATE OR REPLACE MACRO _bq_nb_build_class_map(names, class_offset, probabilities) AS
    CASE
        WHEN probabilities IS NULL THEN NULL
        WHEN len(names) = 2 AND len(probabilities) = 2 AND names[1] = 'false' AND names[2] = 'true'
            THEN {'false': probabilities[1], 'true': probabilities[2]}::MAP(VARCHAR, DOUBLE)
        WHEN len(names) = 2 AND len(probabilities) = 2 AND names[1] = '0' AND names[2] = '1'
            THEN {'0': probabilities[1], '1': probabilities[2]}::MAP(VARCHAR, DOUBLE)
        ELSE map(list_transform(probabilities, lambda _probability, _class: names[class_offset + _class]),
            probabilities)
    END;

-- The rows of _bq_nb_attach_model with _bq_result: log_prior, by class; columns, the index of each feature's column;
-- and evidence, what each of those features adds to each class, 0 if its value is skipped.
CREATE OR REPLACE MACRO _bq_nb_compute_evidence(relation, terms, is_grouped) AS TABLE
    SELECT *, {
        'log_prior': list_transform(_bq_class_indices, lambda _class: _bq_lists['base'][_bq_group + _class]),
        'columns': list_concat(
            list_transform(_bq_lists['numbers'][_bq_group], lambda _number: _number['column_index']),
            _bq_lists['level_columns'], _bq_text_columns
        ),
        'evidence': list_concat(
            list_transform(
                _bq_nb_list_numbers(_bq_lists, _bq_group, _bq_class_count, _bq_codes),
                lambda _entry: list_transform(
                    _bq_class_indices, lambda _class: _bq_nb_evaluate_number(_bq_lists, _entry, _class)
                )
            ),
            list_transform(_bq_level_terms, lambda _term: list_transform(
                _bq_class_indices, lambda _class: coalesce(_bq_lists['base'][_term + _class], 0)
            )),
            list_transform(_bq_word_terms, lambda _terms: list_transform(
                _bq_class_indices, lambda _class: _bq_nb_sum_bases(_bq_lists, _terms, _class)
            ))
        )
    } AS _bq_result
    FROM _bq_nb_attach_lists(relation, terms, is_grouped);

-- The index of a list's largest value, from 1; the first, if several tie.
CREATE OR REPLACE MACRO _bq_nb_find_largest(scores) AS
    CASE WHEN list_max(scores) IS NOT NULL THEN list_position(scores, list_max(scores)) END;

-- The rows of _bq_nb_attach_model with _bq_best and _bq_second, the indices of the two most probable classes, and
-- the log odds between them: _bq_prior_log_odds, _bq_contributions, and _bq_word_log_odds, a list of
-- {log_odds, word_index, column_index} whose word_index points into flatten(_bq_words).
CREATE OR REPLACE MACRO _bq_nb_explain_rows(relation, terms, is_grouped) AS TABLE
    WITH _bq_nb_scores AS (
        SELECT *, list_transform(_bq_result['log_prior'], lambda _prior, _class: _prior + coalesce(
            list_sum(list_transform(_bq_result['evidence'], lambda _evidence: _evidence[_class])), 0
        )) AS _bq_scores
        FROM _bq_nb_compute_evidence(relation, terms, is_grouped)
    ),
    _bq_nb_ranked AS (
        SELECT
            *,
            _bq_nb_find_largest(list_transform(
                _bq_scores, lambda _score, _class: CASE WHEN _class <> _bq_best THEN _score END
            )) AS _bq_second,
            flatten(_bq_word_terms) AS _bq_flat_terms,
            flatten(list_transform(
                _bq_word_terms, lambda _terms, _index: list_resize([]::BIGINT[], len(_terms), _bq_text_columns[_index])
            )) AS _bq_flat_columns
        FROM (SELECT *, _bq_nb_find_largest(_bq_scores) AS _bq_best FROM _bq_nb_scores)
    )
    SELECT
        *,
        _bq_result['log_prior'][_bq_best] - _bq_result['log_prior'][_bq_second] AS _bq_prior_log_odds,
        CASE WHEN _bq_second IS NOT NULL THEN map(
            list_select(_bq_column_names, _bq_result['columns']),
            list_transform(_bq_result['evidence'], lambda _evidence: _evidence[_bq_best] - _evidence[_bq_second])
        ) END AS _bq_contributions,
        list_transform(
            list_transform(map_entries(list_histogram(_bq_flat_terms)), lambda _word: {
                'log_odds': _word['value'] * (
                    _bq_lists['base'][_word['key'] + _bq_best - 1] - _bq_lists['base'][_word['key'] + _bq_second - 1]
                ),
                'word_index': list_position(_bq_flat_terms, _word['key'])
            }),
            lambda _word: struct_insert(_word, column_index := _bq_flat_columns[_word['word_index']])
        ) AS _bq_word_log_odds
    FROM _bq_nb_ranked;
