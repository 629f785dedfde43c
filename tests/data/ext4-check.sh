#!/bin/sh
# Checks a crash image of ext4.logwrites.gz: recovery must leave it clean, with the last mark's file.
set -eu
e2fsck -y -E journal_only "$1" || [ $? = 1 ]
e2fsck -fn "$1"
case $IOLOG_MARK in
fsync1) file=one sum=48f20f8b24191ef968561f1480f7e1089780cd8a4b01f052dd4c40771937d753 ;;
fsync2) file=two sum=ced44b72e5a423bb920fc166444260fc471ea967f8a1d45f3172c50866a02410 ;;
fsync3) file=three sum=04e88689b9031e7ae4df91d11e7326e2459ec86014486ebfc03c77effae3ee8a ;;
*) exit 0 ;;
esac
debugfs -R "cat /keep/$file" "$1" | sha256sum | grep -q "^$sum"
