"""Joins and SQL on withy, PostgreSQL and DuckDB. benches/versus-sql.sh runs it."""
