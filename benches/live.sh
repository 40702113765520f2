#!/bin/sh
# Measures watches, expiry and locks on three withy nodes, some against three etcd members, and prints Markdown tables.
#
# It needs Linux, and etcd on PATH (Debian: apt-get install etcd-server). It builds a release of withy unless
# WITHY_BINARY names one. TMPDIR must be on a real disk for syncs to cost anything. See --help for the flags.
exec "$(dirname "$0")/measure.sh" live "$@"
