//! Joins and SQL.
