#!/bin/sh
# Measures three withy nodes against three etcd members on this machine, and prints a Markdown table.
#
# It needs Linux, and etcd on PATH (Debian: apt-get install etcd-server). Both stores keep their data under TMPDIR,
# which must be on a real disk for syncs to cost anything. See --help for the flags.
exec "$(dirname "$0")/measure.sh" versus_etcd "$@"
