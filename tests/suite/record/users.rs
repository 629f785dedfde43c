//! `iolog record` among other processes, and as a user who is not root.

use iolog_tests::outside::has;

use crate::record::commands::{connect, serve, stop};
use crate::support::{jsonl, scratch};

#[test]
fn a_process_that_leaks_connections_locks_out_only_itself() {
    let scratch = scratch();
    let (recorder, uri) = serve(&scratch, "--size 1M -o log --socket sock");
    let _idle = Vec::from_iter((0..64).map(|_| connect(&uri)));
    assert!(iolog_formats::Image::options().open(uri.as_ref()).is_err());
    scratch.write("one", jsonl(r#"start 1 write offset=0 length=1 data="AQ=="; complete 1"#));
    scratch.ok(&format!("iolog replay one {uri}"));
    stop(recorder).status(0).says("64 are connected already from there");
    assert_eq!(scratch.read("disk.raw")[0], 1);
}

/// Run by the user. The last `record` needs the mount that the killed one left to be gone.
const WORK: &str = r#"
set -eux
record() { ./iolog record disk.raw --size 1MiB -o log --force --mount dir -- "$@"; }
record sh -c 'printf hello | dd of="$0" conv=notrunc,fsync' {}
[ ! -e dir ]
./iolog replay log copy.raw
[ "$(head -c 5 copy.raw)" = hello ]
record sh -c 'kill -9 $PPID' || [ $? = 137 ]
record true 2>refusal && exit 1
$(sed -n 's/.*clear it with: //p' refusal)
record true
"#;

/// Containers often have a `/dev/fuse` for root alone, so the test's own mount namespace gets the
/// one that a distribution has.
const SET_UP: &str = r#"
set -eux
cp "$IOLOG" iolog
mkdir dev
mount -t tmpfs tmpfs dev
cp -a /dev/fuse dev/fuse
chmod 666 dev/fuse
mount --bind dev/fuse /dev/fuse
chown 65534:65534 .
TMPDIR=$PWD setpriv --reuid 65534 --regid 65534 --clear-groups sh work
"#;

#[test]
fn a_user_who_is_not_root_mounts_records_and_clears_a_stale_mount() {
    if !has(&["root", "/dev/fuse", "fusermount3", "mount", "setpriv", "unshare"]) {
        return;
    }
    let scratch = scratch();
    scratch.write("work", WORK);
    scratch.write("set-up", SET_UP);
    scratch.ok("unshare --mount --propagation private sh set-up");
    assert!(String::from_utf8(scratch.read("refusal")).unwrap().contains("fusermount3 -uz"));
}
