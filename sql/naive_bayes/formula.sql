-- Reads the label argument, which is a column's name or a formula such as 'y ~ a + b' or 'y ~ . - id'.

-- The regular expression for a name in a formula: plain, or in double quotes or backticks. A Unicode class for letters
-- would take milliseconds to compile, at each use.
CREATE OR REPLACE MACRO _bq_nb_get_name_pattern() AS '("(?:[^"]|"")+"|`(?:[^`]|``)+`|[^\s"`~+*:/^|()%,=<>-]+)';

CREATE OR REPLACE MACRO _bq_nb_unquote_name(name) AS
    CASE WHEN name[1] IN ('"', '`') THEN replace(name[2:-2], repeat(name[1], 2), name[1]) ELSE name END;

-- The name of the label's column.
CREATE OR REPLACE MACRO _bq_nb_parse_label(caller, label) AS
    CASE
        WHEN label IS NULL THEN error(caller || ': label must name a column; got NULL.')
        WHEN NOT contains(label, '~') THEN label
        WHEN regexp_full_match(label,
            replace('\s*NAME\s*~\s*NAME(\s*[+-]\s*NAME)*\s*', 'NAME', _bq_nb_get_name_pattern()))
            THEN list_transform(
                [regexp_extract(label, _bq_nb_get_name_pattern())], lambda _name: _bq_nb_unquote_name(_name)
            )[1]
        ELSE error(
            caller || ': a formula can only add and remove columns, as in ''y ~ a + b'' or ''y ~ . - id''; got '
            || _bq_literal(label) || '. Compute other terms in a view, and call ' || caller
            || '(''the_view'', ''y'', features := [''a'', ''b'']).'
        )
    END;

-- The columns that a formula adds (operator '+') or removes ('-'), with '*' for its dot; NULL for a plain name.
CREATE OR REPLACE MACRO _bq_nb_parse_terms(label, operator) AS
    CASE WHEN contains(label, '~') THEN list_transform(
        list_filter(
            list_zip(
                regexp_extract_all(label, '(^|[~+-])\s*' || _bq_nb_get_name_pattern(), 1),
                regexp_extract_all(label, '(^|[~+-])\s*' || _bq_nb_get_name_pattern(), 2)
            ),
            lambda _term: replace(_term[1], '~', '+') = operator AND _term[2] NOT IN ('0', '1')
        ),
        lambda _term: CASE _term[2] WHEN '.' THEN '*' ELSE _bq_nb_unquote_name(_term[2]) END
    ) END;
