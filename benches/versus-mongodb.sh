#!/bin/sh
# Measures YCSB's mixes on three withy nodes and three MongoDB members on this machine, and prints a Markdown table.
#
# It needs Linux, and mongod on PATH (conda-forge: mongodb). Both stores keep their data under TMPDIR, which must be on
# a real disk for syncs to cost anything. See --help for the flags.
exec "$(dirname "$0")/measure.sh" versus_mongodb "$@"
