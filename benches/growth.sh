#!/bin/sh
# Measures withy with more rows, time, tables and nodes on this machine, and prints Markdown tables.
#
# It needs Linux, and 10 GB free under TMPDIR, which must be on a real disk for syncs to cost anything. All of it takes
# over an hour. See --help for the flags.
exec "$(dirname "$0")/measure.sh" growth "$@"
