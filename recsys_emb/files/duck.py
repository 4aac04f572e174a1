"""DuckDB, as the readers use it."""

import duckdb


def connect() -> duckdb.DuckDBPyConnection:
    """It fetches no extensions, and draws no progress bar of its own on standard output."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    return connection.execute("SET enable_progress_bar = false")
