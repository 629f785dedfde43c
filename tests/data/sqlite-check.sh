#!/bin/sh
# Checks a crash image of sqlite-workload.sh: every acknowledged row must be there. Needs no root.
set -eu
e2fsck -y -E journal_only "$1" || [ $? = 1 ]
e2fsck -fn "$1"
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
debugfs -R "rdump / $folder" "$1"
[ "$(sqlite3 "$folder/db" 'pragma integrity_check')" = ok ]
[ "$(sqlite3 "$folder/db" 'select count(*) from notes')" -ge "$IOLOG_MARK" ]
