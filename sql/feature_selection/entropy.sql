-- Information measures of two categories, in bits, over the rows that have both.
-- Each takes one histogram of the pairs, because a macro accepts OVER only if it has a single aggregate.

-- One integer for the pair, with 53 bits of each hash, or NULL if either is. histogram() is slower on a STRUCT.
CREATE OR REPLACE MACRO _bq_entropy_encode_pair(y, x) AS
    CASE WHEN y IS NOT NULL AND x IS NOT NULL
        THEN (_bq_hash(y) >> 11)::UHUGEINT << 64 | (_bq_hash(x) >> 11)::UHUGEINT
    END;

-- The entropy of a list of counts.
CREATE OR REPLACE MACRO _bq_entropy_of_counts(counts, total) AS
    list_sum(list_transform(counts, lambda _count: _count / total * log2(total / _count)));

-- The entropy of the half of the pairs that starts at bit shift.
CREATE OR REPLACE MACRO _bq_entropy_of_margin(cells, shift) AS
    _bq_entropy_of_counts(
        _bq_grid_marginalize(list_transform(cells['entries'], lambda _cell: {
            'value': (_cell['key'] >> shift & 9007199254740991::UHUGEINT)::BIGINT::DOUBLE,
            'mass': _cell['value']::DOUBLE,
            'is_integer': true
        }))['masses'],
        cells['total']
    );

-- A list of one STRUCT of the entropies y, x and joint, from a histogram of pairs.
CREATE OR REPLACE MACRO _bq_entropies(pairs) AS
    list_transform(
        list_transform([pairs], lambda _pairs: {
            'entries': map_entries(_pairs), 'total': list_sum(map_values(_pairs))::DOUBLE
        }),
        lambda _cells: {
            'y': _bq_entropy_of_margin(_cells, 64::UHUGEINT),
            'x': _bq_entropy_of_margin(_cells, 0::UHUGEINT),
            'joint': _bq_entropy_of_counts(
                list_transform(_cells['entries'], lambda _cell: _cell['value']::DOUBLE), _cells['total']
            )
        }
    );

-- Rounding can take a difference of entropies just below zero.
CREATE OR REPLACE MACRO _bq_entropy_clamp(bits) AS CASE WHEN bits < 0 THEN 0 ELSE bits END;

-- The entropy of the category y given the category x, in bits.
-- Every distinct value is a level: for a numeric x, use feature_scores. Rows with a NULL are skipped.
-- Kind: aggregate
-- Returns: DOUBLE; NULL without rows.
-- Example: SELECT conditional_entropy(species, island) FROM penguins
CREATE OR REPLACE MACRO conditional_entropy(y, x) AS
    list_transform(
        _bq_entropies(histogram(_bq_entropy_encode_pair(_bq_check_dialect('conditional_entropy', y), x))),
        lambda _bits: _bq_entropy_clamp(_bits['joint'] - _bits['x'])
    )[1];

-- The mutual information of the categories y and x, in bits.
-- Every distinct value is a level: for a numeric x, or to detect an identifier, use feature_scores. Rows with a NULL
-- are skipped.
-- Kind: aggregate
-- Returns: DOUBLE; NULL without rows.
-- Example: SELECT info_gain(species, island) FROM penguins
CREATE OR REPLACE MACRO info_gain(y, x) AS
    list_transform(
        _bq_entropies(histogram(_bq_entropy_encode_pair(_bq_check_dialect('info_gain', y), x))),
        lambda _bits: _bq_entropy_clamp(_bits['y'] + _bits['x'] - _bits['joint'])
    )[1];

-- Information gain as a fraction of the entropy of x, which offsets the advantage of having many levels.
-- Rows with a NULL are skipped.
-- Kind: aggregate
-- Returns: DOUBLE from 0 to 1; 0 if x is constant, NULL without rows.
-- Example: SELECT gain_ratio(species, island) FROM penguins
CREATE OR REPLACE MACRO gain_ratio(y, x) AS
    list_transform(
        _bq_entropies(histogram(_bq_entropy_encode_pair(_bq_check_dialect('gain_ratio', y), x))),
        lambda _bits: CASE
            WHEN _bits['x'] = 0 THEN 0
            WHEN _bits['y'] >= _bits['joint'] THEN 1
            ELSE _bq_entropy_clamp(1 - (_bits['joint'] - _bits['y']) / _bits['x'])
        END
    )[1];
