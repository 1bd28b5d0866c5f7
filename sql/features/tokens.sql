-- The one tokenizer, which bags of words and naive Bayes share.

-- The words of a text, in lower case.
-- A word is a run of letters and digits in any script, with their accents; all else separates words. An accent
-- gives the same word whether it is typed with its letter or after it. Chinese characters and hiragana, which are
-- written without spaces, are a word each.
-- Returns: VARCHAR[]; NULL for NULL.
-- Example: SELECT tokens('Café au lait, 2 cups!')
CREATE OR REPLACE MACRO tokens(text) AS
    -- Splitting on spaces takes half the time of matching each word, so only text that needs the full rule gets it.
    CASE WHEN strlen(text) > length(text) AND regexp_matches(text, '[\pM\p{Han}\p{Hiragana}]')
        THEN regexp_extract_all(
            regexp_replace(lower(nfc_normalize(text)), '[\p{Han}\p{Hiragana}]', ' \0 ', 'g'), '[\pL\pN][\pL\pM\pN]*'
        )
        ELSE list_filter(
            string_split(regexp_replace(lower(text), '[^\pL\pN ]+ ?', ' ', 'g'), ' '), lambda _piece: _piece <> ''
        )
    END;

-- Every run of n neighbouring words of a text, joined by spaces. The words are those of tokens.
-- Returns: VARCHAR[], empty if there are fewer than n words; NULL for NULL.
-- Example: SELECT ngrams('To be, or not to be', 2)
CREATE OR REPLACE MACRO ngrams(text, n) AS
    list_transform(
        [{
            'words': tokens(text),
            'n': _bq_check('ngrams', n, n >= 1 AND n = trunc(n), 'n must be an integer, 1 or more')::BIGINT
        }],
        lambda _text: list_transform(
            range(1, len(_text['words']) - _text['n'] + 2),
            lambda _first: CASE _text['n']
                WHEN 1 THEN _text['words'][_first]
                WHEN 2 THEN concat(_text['words'][_first], ' ', _text['words'][_first + 1])
                -- A slice would copy all the words each time.
                ELSE list_aggregate(
                    list_transform(range(_first, _first + _text['n']), lambda _word: _text['words'][_word]),
                    'string_agg', ' '
                )
            END
        )
    )[1];
