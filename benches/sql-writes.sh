#!/bin/sh
# Measures SQL's writes and transactions on three withy nodes, against plain requests and PostgreSQL, and prints a Markdown table.
#
# The section `flights` needs gzip, WITHY_DATA set to a folder that holds nycflights13, and WITHY_POSTGRES to that of
# PostgreSQL's programs (Debian: /usr/lib/postgresql/15/bin). It builds a release of withy unless WITHY_BINARY names one.
# TMPDIR must be on a real disk for syncs to cost anything. See --help for the flags.
exec "$(dirname "$0")/measure.sh" sql_writes "$@"
