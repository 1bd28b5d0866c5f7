"""Translates stored models to the SQL of other databases."""

lazy from bayesql.export.sql import scoring_sql

DIALECTS = ("postgres", "snowflake", "bigquery", "spark", "sqlite", "duckdb")

__all__ = ["DIALECTS", "scoring_sql"]
