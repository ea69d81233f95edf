#!/bin/sh
# Usage: backup.sh DIRECTORY KEEP_COUNT
# Backs up $SHAPEDEX_DB into DIRECTORY and verifies the backup. Only then does it delete all but the newest KEEP_COUNT.
set -eu
directory=$1 keep_count=$2
[ "$keep_count" -ge 1 ] || { echo "KEEP_COUNT must be at least 1, got $keep_count" >&2; exit 2; }

# An unverified backup never has a final name, so it cannot displace a good one.
shapedex backup --overwrite "$directory/unverified.duckdb"
shapedex verify "$directory/unverified.duckdb"
cd "$directory"
mv unverified.duckdb "backup-$(date -u +%Y%m%dT%H%M%SZ).duckdb"
printf '%s\n' backup-*Z.duckdb | sort -r | tail -n "+$((keep_count + 1))" | xargs rm -f --
