#!/bin/sh
# Measures a node's memory under 1,000 clients, and prints a Markdown table. It needs Linux.
exec "$(dirname "$0")/measure.sh" crowd "$@"
