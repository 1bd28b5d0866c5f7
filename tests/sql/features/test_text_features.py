import duckdb
import pytest
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

from support import fetch_rows, fetch_scalar


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("  Don't\tstop_me, 2 NOW!", ["don", "t", "stop", "me", "2", "now"]),
        ("CAFÉ cafe\u0301", ["café", "café"]),
        ("Привет,\u00a0 люди…", ["привет", "люди"]),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),
        ("東京タワーへ", ["東", "京", "タワー", "へ"]),
        ("I ❤️ SQL", ["i", "sql"]),
        ("?!", []),
        ("", []),
        (None, None),
    ],
)
def test_tokens(any_db, text, words):
    assert fetch_scalar(any_db, "SELECT tokens(?::VARCHAR)", [text]) == words


def test_ngrams(any_db):
    result = fetch_scalar(
        any_db, "SELECT list(ngrams('A b, c', n) ORDER BY n) || [ngrams(NULL, 2)] FROM range(1, 5) r(n)"
    )

    assert result == [["a", "b", "c"], ["a b", "b c"], ["a b c"], [], None]


@pytest.mark.parametrize("n", [1, 2])
@pytest.mark.parametrize("fit_on", ["NULL", "'training'"])
@pytest.mark.parametrize(
    ("weighting", "peer"),
    [
        ("count", CountVectorizer),
        ("binary", lambda **options: CountVectorizer(binary=True, **options)),
        ("tf_idf", TfidfVectorizer),
    ],
)
def test_weights_match_scikit_learn(stored_db, weighting, peer, fit_on, n):
    stored_db.execute("""CREATE TABLE t AS SELECT rowid AS id, CASE WHEN id = 3 THEN '!' ELSE
                         concat_ws(' ', manufacturer, model, engine, engine) END AS text FROM planes LIMIT 300;
                         CREATE TABLE training AS FROM t WHERE id < 150""")
    texts = fetch_scalar(stored_db, "SELECT list(text ORDER BY id) FROM t")
    vectorizer = peer(token_pattern=r"\w+", ngram_range=(n, n)).fit(texts if fit_on == "NULL" else texts[:150])
    terms = vectorizer.get_feature_names_out()
    expected = {(row, terms[column]): weight for (row, column), weight in vectorizer.transform(texts).todok().items()}

    result = stored_db.execute(f"FROM bag_of_words('t', 'id', 'text', '{weighting}', {fit_on}, {n})").fetchall()

    assert len(result) == len(expected)
    assert {(row, term): weight for row, term, weight in result} == pytest.approx(expected, rel=1e-12)


def test_each_group_is_its_own_corpus_and_rows_that_share_an_id_are_one_document(any_db):
    any_db.execute("""CREATE TABLE t AS FROM (VALUES (NULL, 1, 'a b'), (NULL, 1, 'a'), (NULL, NULL, 'b'),
                      (NULL, 9, NULL), ('x', 1, 'a a a')) AS v(g, id, text)""")
    peer = TfidfVectorizer(token_pattern=r"\w").fit_transform(["a b a", "b"]).toarray()

    result = fetch_rows(
        any_db, "FROM bag_of_words('t', 'id', 'text', 'tf_idf', group_by := ['g']) ORDER BY g, id, term"
    )

    assert [row["weight"] for row in result] == pytest.approx([1, *peer[0], 1])


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("FROM bag_of_words('planes', 'tailnum', 'engine', 'tfidf')", "Did you mean 'tf_idf'"),
        ("FROM bag_of_words('planes', 'engine', 'seats')", r"text must be a column of text; got seats \(BIGINT\)"),
        ("SELECT ngrams('a', 0)", "ngrams: n must be an integer, 1 or more; got 0"),
    ],
)
def test_bad_arguments_are_rejected(any_db, query, message):
    with pytest.raises(duckdb.Error, match=message):
        fetch_rows(any_db, query)
