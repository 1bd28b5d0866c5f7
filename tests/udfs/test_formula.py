"""The formula parser, against R's results and against formulaic on random formulas."""

import random

import pytest
from formulaic.parser import DefaultFormulaParser

from bayesql.errors import BayesqlError
from bayesql.udfs.regression.formula import parse


def list_term_names(formula):
    return [tuple(variable.name for variable in term) for term in formula.terms]


def format_terms(text):
    formula = parse("f", text)
    return " ".join(["1"] * formula.has_intercept + [":".join(names) for names in list_term_names(formula)])


# From attr(terms(...), "term.labels") in R.
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y ~ a + b", "1 a b"),
        ("y ~ a * b * c", "1 a b c a:b a:c b:c a:b:c"),
        ("y ~ b:a + a", "1 a b:a"),
        ("y ~ (a + b + c)^2 - a:b", "1 a b c a:c b:c"),
        ("y ~ (a + b) / c", "1 a b a:b:c"),
        ("y ~ a / (b + c)", "1 a a:b a:c"),
        ("y ~ a - 1", "a"),
        ("y ~ -1 + a", "a"),
        ("y ~ 0 + a + 1", "1 a"),
        ("y ~ a:a + a", "1 a"),
        ("y ~ 1", "1"),
        ("Sepal.Length~Petal.Width+`a b`", "1 Petal.Width a b"),
        ("y ~ log(a) * b + log( a ) + offset(c)", "1 log(a) b log(a):b"),
        ("y ~ I((a+1)*b/2) + factor(c)", "1 I((a + 1) * b/2) factor(c)"),
        ("y ~ (poly(a,2) + b)^2", "1 poly(a, 2)1 poly(a, 2)2 b poly(a, 2)1:b poly(a, 2)2:b"),
    ],
)
def test_terms_match_r(text, expected):
    assert format_terms(text) == expected


def test_names_ignore_case_and_take_doubled_quotes():
    formula = parse("f", 'y ~ Cost + COST + "a""b" + `c``d` + "." + "1" + "log(y)"')

    assert list_term_names(formula) == [("Cost",), ('a"b',), ("c`d",), (".",), ("1",), ("log(y)",)]


def test_random_formulas_agree_with_formulaic():
    generator = random.Random(0)

    def draw_expression(depth):
        if depth == 0:
            return generator.choice("abcde")
        text = f" {generator.choice('++*:')} ".join(draw_expression(generator.randrange(depth)) for _ in range(2))
        return generator.choice([text, f"({text})"])

    for _ in range(300):
        text = f"y ~ {draw_expression(4)} - {generator.choice(['a', 'a:b', 'b*c', '1'])}"
        expected = {frozenset(map(str, term.factors)) for term in DefaultFormulaParser().get_terms(text).rhs}
        formula = parse("f", text)

        assert set(map(frozenset, [*list_term_names(formula), *["1"] * formula.has_intercept])) == expected, text


def test_any_text_parses_or_raises_a_bayesql_error():
    generator = random.Random(1)
    pieces = [
        *"~~++-*:/^()().01 2\"`';\\\n\0é",
        "a",
        "b",
        "y",
        "log(",
        "I(",
        "poly(",
        "|",
        ",",
        "--",
        "%in%",
        "1e9",
        "__import__",
    ]
    parsed_count = 0
    for _ in range(20_000):
        text = generator.choice(["y ~ ", "y ~ a", ""]) + "".join(generator.choices(pieces, k=generator.randrange(8)))
        try:
            formula = parse("f", text)
        except BayesqlError as error:
            assert str(error).startswith("f: ")
        else:
            parsed_count += 1
            assert all(name in text.replace('""', '"').replace("``", "`") for name in formula.mentioned)
    assert parsed_count > 1000


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "got NULL"),
        ("a + b", "must have the form response ~ terms"),
        ("y + z ~ a", "the response must be one column"),
        ("y ~ a +", "ends too soon"),
        ("y ~ a; DROP TABLE t", "unexpected ;"),
        ("y ~ unit price", 'unexpected price.*"unit price"'),
        ("y ~ y", "cannot also be a predictor"),
        ("y ~ 0", "at least one term"),
        ("y ~ . * a", "main effects only"),
        ("y ~ a - .", "cannot be subtracted"),
        ("y ~ a^2", "is not a power"),
        ("y ~ sqr(a)", "must be one of log.*not sqr.*Did you mean sqrt"),
        ("y ~ log(factor(a))", "not factor"),
        ("y ~ I(a > 1)", "unexpected >"),
        ("y ~ poly(a, 11)", "integer from 1 to 10"),
        ("y ~ a:offset(b)", "cannot be part of an interaction"),
        ("y ~ 1 | a", "at least one term"),
        ("y ~ " + "logit(" * 20 + "a" + ")" * 20, "nested too deeply"),
        ("y ~ " + "(" * 5000 + "a", "may nest 50 deep"),
        ("y ~ " + "*".join(f"x{i}" for i in range(40)), "up to 1,000 terms"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_invalid_formula_names_the_fix(text, message):
    with pytest.raises(BayesqlError, match=message):
        parse("f", text)
