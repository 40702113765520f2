#!/bin/sh
# Measures what old versions and deleted rows cost a reader, and prints a Markdown table.
exec "$(dirname "$0")/measure.sh" churn "$@"
