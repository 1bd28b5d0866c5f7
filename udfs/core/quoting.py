"""SQL quoting, for statements that take no parameters. Importing sqlglot for this would add 0.5 s to start-up."""


def quote_identifier(*parts: str) -> str:
    """Return the parts as a quoted, dot-separated SQL name."""
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def quote_literal(text: str) -> str:
    """Return `text` as a SQL string literal."""
    return "'" + text.replace("'", "''") + "'"
