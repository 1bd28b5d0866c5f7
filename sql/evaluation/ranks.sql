-- roc_auc and average_precision in SQL, for clients with no Python. rows is a list of _bq_pack_scored_row.

-- NULL for a row that is skipped.
CREATE OR REPLACE MACRO _bq_pack_scored_row(caller, is_positive, score) AS
    CASE WHEN is_positive IS NOT NULL AND NOT isnan(score::DOUBLE)
        THEN {
            'score': _bq_check_dialect(caller, score::DOUBLE),
            'is_positive': _bq_check_is_positive(caller, is_positive)
        }
    END;

-- The index at which each run of equal values starts in a sorted list, and then its length + 1.
CREATE OR REPLACE MACRO _bq_find_runs(sorted) AS
    list_filter(
        range(1, len(sorted) + 2), lambda _index: _index = 1 OR sorted[_index] IS DISTINCT FROM sorted[_index - 1]
    );

-- In a list of one: row_count, positive_count and ties, with an entry for each distinct score that a positive has.
-- In descending order of score, that score spans the ranks first to last, and has positive_count positives.
-- true_positives counts the positives up to last.
CREATE OR REPLACE MACRO _bq_rank_scores(rows) AS
    list_transform(list_transform(list_transform(list_transform(
        [list_filter(rows, lambda _row: _row IS NOT NULL)],
        lambda _rows: list_select(_rows, list_grade_up(list_transform(_rows, lambda _row: _row['score']), 'DESC'))),
        lambda _rows: {
            'scores': list_transform(_rows, lambda _row: _row['score']),
            'flags': list_transform(_rows, lambda _row: _row['is_positive']),
            'positives': list_transform(list_filter(_rows, lambda _row: _row['is_positive']),
                lambda _row: _row['score'])
        }),
        lambda _sorted: {
            'flags': _sorted['flags'],
            'starts': _bq_find_runs(_sorted['scores']),
            'positive_starts': _bq_find_runs(_sorted['positives'])
        }),
        lambda _runs: {
            'row_count': len(_runs['flags']),
            'positive_count': _runs['positive_starts'][-1] - 1,
            'ties': list_transform(
                list_filter(range(1, len(_runs['starts'])), lambda _run: CASE
                    WHEN _runs['starts'][_run + 1] = _runs['starts'][_run] + 1
                        THEN _runs['flags'][_runs['starts'][_run]]
                    ELSE len(list_filter(
                        range(_runs['starts'][_run], _runs['starts'][_run + 1]), lambda _rank: _runs['flags'][_rank]
                    )) > 0
                END),
                lambda _run, _index: {
                    'first': _runs['starts'][_run],
                    'last': _runs['starts'][_run + 1] - 1,
                    'positive_count': _runs['positive_starts'][_index + 1] - _runs['positive_starts'][_index],
                    'true_positives': _runs['positive_starts'][_index + 1] - 1
                }
            )
        }
    );

-- 1 - U / (positives * negatives), where Mann and Whitney's U comes from the positives' mean descending ranks.
CREATE OR REPLACE MACRO _bq_compute_auc(rows) AS
    list_transform(_bq_rank_scores(rows), lambda _ranked: 1 - (
        list_sum(list_transform(_ranked['ties'], lambda _tie: _tie['positive_count'] * (_tie['first'] + _tie['last'])))
        - _ranked['positive_count'] * (_ranked['positive_count'] + 1)
    ) / nullif(2 * _ranked['positive_count'] * (_ranked['row_count'] - _ranked['positive_count']), 0))[1];

CREATE OR REPLACE MACRO _bq_compute_average_precision(rows) AS
    list_transform(_bq_rank_scores(rows), lambda _ranked: list_sum(list_transform(
        _ranked['ties'], lambda _tie: _tie['positive_count'] * _tie['true_positives'] / _tie['last']
    )) / _ranked['positive_count'])[1];
