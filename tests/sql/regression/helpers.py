"""Reads the results of blb_lm and blb_glm."""

from support import fetch_rows


def fetch_model(db, call):
    """Return the rows of a model by term."""
    model = {row["term"]: row for row in fetch_rows(db, f"FROM {call}")}
    assert model
    return model


def get_column(model, name):
    """Return a column of the model, without (sigma)."""
    return [row[name] for term, row in model.items() if term != "(sigma)"]


def fetch_frame(db, query):
    """Return the result of `query` as a pandas DataFrame."""
    return db.sql(query).to_arrow_table().to_pandas()
