#!/bin/sh
# Commits rows to a database on the ext4 image $1. $2 is the iolog command. Needs root.
set -eu
iolog=${2:-iolog}
folder=$(mktemp -d)
trap 'umount "$folder" || true; rmdir "$folder"' EXIT
mount -o loop "$1" "$folder"
sqlite3 "$folder/db" 'pragma synchronous = extra; create table notes (number)'
"$iolog" mark 0
for number in 1 2 3; do
    sqlite3 "$folder/db" "pragma synchronous = ${SYNC:-extra}; insert into notes values ($number)"
    "$iolog" mark "$number"
done
