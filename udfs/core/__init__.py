"""What every kernel shares: the bindings to DuckDB, compilation, threads and array types."""
