#!/bin/sh
# Makes ext4 on a loop device over the file $1 and uses it. $2 is the iolog command. Needs root.
set -eu
iolog=${2:-iolog}
folder=$(mktemp -d)
device=$(losetup --find --show "$1")
trap 'umount "$folder" 2>/dev/null || true; losetup --detach "$device"; rmdir "$folder"' EXIT

mkfs.ext4 -q -b 4096 -J size=4 "$device"
"$iolog" mark mkfs
mount "$device" "$folder"
sqlite3 "$folder/notes.db" 'create table notes (number, text)'
for number in 1 2 3 4 5; do
    sqlite3 "$folder/notes.db" "pragma synchronous = extra; insert into notes values ($number, 'a note')"
    "$iolog" mark "commit-$number"
done
yes 'a line of a file that is deleted' | head -c 300000 >"$folder/passing"
sync -f "$folder"
rm "$folder/passing"
sync -f "$folder"
fstrim "$folder"
"$iolog" mark trimmed
