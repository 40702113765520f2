#!/bin/sh
# Measures moving data between withy nodes on this machine, and prints a Markdown table.
#
# It needs Linux, and about five times --size free under TMPDIR, which must be on a real disk for syncs to cost
# anything. See --help for the flags.
exec "$(dirname "$0")/measure.sh" moving "$@"
