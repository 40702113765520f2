"""Joins and TPC-H on withy, PostgreSQL and DuckDB. benches/versus-sql.sh runs it."""
