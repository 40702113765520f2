#!/bin/sh
# Measures what indexes cost and save on withy nodes on this machine, and prints a Markdown table.
#
# TMPDIR must be on a real disk for syncs to cost anything. See --help for the flags.
exec "$(dirname "$0")/measure.sh" indexes "$@"
