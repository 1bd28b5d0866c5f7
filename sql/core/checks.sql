-- Argument checks. With constant arguments they fold away when the query is planned.

-- Raises an error that quotes message. error() is volatile, so DuckDB would not let an expression that contains it
-- order a window or be referenced by alias. A failing cast is not volatile. The result's type is that of NULL, and
-- list_resize hides its value from the optimizer, which would otherwise drop a comparison that it can decide without
-- it.
CREATE OR REPLACE MACRO _bq_raise(message) AS list_resize([NULL], (message)::BOOLEAN::INTEGER)[1];

-- The value itself if it is valid; otherwise an error that gives the function, the rule, the value and the fix.
-- If valid is NULL the check passes, so that NULL inputs give NULL results. Write `valid IS TRUE` to reject them.
CREATE OR REPLACE MACRO _bq_check(caller, value, valid, rule, fix := '') AS
    CASE WHEN NOT valid
        THEN _bq_raise(concat(caller, ': ', rule, '; got ', coalesce(value::VARCHAR, 'NULL'), '.',
            ' ' || nullif(fix, '')))
        ELSE value
    END;

-- The value itself, or an error in Spark's dialect, where a lambda's index starts at 0. DuckDB 1.5 has no such setting.
CREATE OR REPLACE MACRO _bq_check_dialect(caller, value) AS
    CASE WHEN list_transform([0], lambda _item, _item_index: _item_index)[1] = 1 THEN value
        ELSE _bq_raise(caller || ': list indexes must start at 1. Run RESET dialect_compatibility_mode.')
    END;

CREATE OR REPLACE MACRO _bq_check_level(caller, level) AS
    _bq_check(
        caller, level, (level > 0 AND level < _bq_check_dialect(caller, 1)) IS TRUE, 'level must be between 0 and 1',
        'For 95%, pass 0.95.'
    )::DOUBLE;

CREATE OR REPLACE MACRO _bq_check_positive(caller, name, value) AS
    _bq_check(caller, value, value > 0 AND isfinite(value::DOUBLE), name || ' must be a positive number')::DOUBLE;

CREATE OR REPLACE MACRO _bq_check_non_negative(caller, name, value, fix := '') AS
    _bq_check(
        caller, value, value::DOUBLE >= 0 AND isfinite(value::DOUBLE), name || ' must be finite and not negative', fix
    )::DOUBLE;

CREATE OR REPLACE MACRO _bq_check_finite(caller, name, value) AS
    _bq_check(caller, value, isfinite(value::DOUBLE), name || ' must be a finite number')::DOUBLE;

CREATE OR REPLACE MACRO _bq_check_integer(caller, name, value, minimum, maximum, fix := '') AS
    _bq_check(
        caller, value, (value BETWEEN minimum AND maximum AND value = trunc(value)) IS TRUE,
        format('{} must be an integer from {:,} to {:,}', name, minimum::BIGINT, maximum::BIGINT), fix
    )::BIGINT;

CREATE OR REPLACE MACRO _bq_check_seed(caller, seed) AS
    _bq_check(caller, seed, (seed = trunc(seed)) IS TRUE, 'seed must be an integer')::BIGINT;

CREATE OR REPLACE MACRO _bq_check_column_name(caller, argument, name) AS
    _bq_check(caller, name, name IS NOT NULL, argument || ' must name a column');

-- The candidate with the smallest edit distance to word, ignoring letter case.
CREATE OR REPLACE MACRO _bq_find_nearest(word, candidates) AS
    list_sort(list_transform(
        candidates,
        lambda _candidate: {'distance': damerau_levenshtein(lower(word), lower(_candidate)), 'word': _candidate}
    ), 'ASC')[1]['word'];

-- A choice is suggested only if at most a third of it differs: 'ratio' is no misspelling of 'rate'.
CREATE OR REPLACE MACRO _bq_check_choice(caller, name, value, choices) AS
    _bq_check(
        caller, value, list_contains(choices, value) IS TRUE,
        name || ' must be one of ' || list_aggregate(choices, 'string_agg', ', '),
        'Did you mean ''' || _bq_find_nearest(value, list_filter(
            choices, lambda _choice: 3 * damerau_levenshtein(lower(value), lower(_choice)) <= len(_choice)
        )) || '''?'
    );

-- Whether DuckDB's name for a type is that of a number. A column of bare NULLs counts as one.
CREATE OR REPLACE MACRO _bq_is_number(type_name) AS
    regexp_full_match(type_name, 'U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|BIGNUM|FLOAT|DOUBLE|DECIMAL\(\d+,\d+\)|"NULL"');
