//! Mounting and unmounting.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use iolog::{ErrorKind, Result};
use iolog_capture::fuse::Mount;

use crate::rig::{MIB, Rig, Spy, lacks, open, run, wait_until};

fn mount_at(folder: &Path) -> Result<Mount> {
    Mount::options().mount(Spy::new(MIB), folder)
}

#[test]
fn only_a_folder_that_was_made_is_removed() {
    if lacks(&[]) {
        return;
    }
    let scratch = tempfile::tempdir().unwrap();
    let mount = mount_at(&scratch.path().join("new")).unwrap();
    assert!(mount.is_mounted());
    assert_eq!(fs::metadata(mount.path()).unwrap().len(), MIB);
    drop(mount);
    mount_at(scratch.path()).unwrap().unmount().unwrap();
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 0);
}

#[test]
fn unfit_folders_and_names_are_refused() {
    let scratch = tempfile::tempdir().unwrap();
    let file = scratch.path().join("file");
    fs::write(&file, "").unwrap();
    let error = mount_at(scratch.path()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Refused);
    assert!(error.to_string().contains("not empty"), "{error}");
    assert!(mount_at(&file).unwrap_err().to_string().starts_with(file.to_str().unwrap()));
    for name in ["", ".", "..", "a/b", "a\0", &"x".repeat(256)] {
        let mounted = Mount::options().file_name(name).mount(Spy::new(0), scratch.path().join("m"));
        assert_eq!(mounted.unwrap_err().kind(), ErrorKind::Invalid);
    }
}

#[test]
fn a_mount_point_is_refused() {
    if lacks(&[]) {
        return;
    }
    let rig = Rig::new(MIB);
    let error = mount_at(rig.mount.path().parent().unwrap()).unwrap_err();
    assert!(error.to_string().contains("already a mount point"), "{error}");
    assert!(rig.mount.is_mounted());
}

#[test]
fn a_stale_mount_is_explained_and_the_advice_works() {
    const FOLDER: &str = "IOLOG_TEST_DIE_MOUNTED";
    if let Some(folder) = std::env::var_os(FOLDER) {
        let mount = mount_at(folder.as_ref()).unwrap();
        let _file = open(mount.path());
        rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL)
            .unwrap();
    }
    if lacks(&["umount"]) {
        return;
    }
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path().join("it's stale");
    let mut victim = Command::new(std::env::current_exe().unwrap());
    victim.arg("a_stale_mount_is_explained").env(FOLDER, &folder);
    assert_eq!(victim.output().unwrap().status.code(), None);

    let error = mount_at(&folder.join("")).unwrap_err().to_string();
    let (_, advice) = error.split_once("clear it with: ").expect(&error);
    run(Command::new("sh").args(["-c", advice]));
    mount_at(&folder).unwrap().unmount().unwrap();
}

#[test]
fn an_unmount_from_outside_is_noticed_and_a_successor_left_alone() {
    if lacks(&["fusermount3"]) {
        return;
    }
    for is_held in [false, true] {
        let rig = Rig::new(MIB);
        let _file = is_held.then(|| rig.open());
        let folder = rig.mount.path().parent().unwrap();
        run(Command::new("fusermount3").arg("-uz").arg(folder));
        assert!(!rig.mount.is_mounted());
        let successor = mount_at(folder).unwrap();
        assert!(!rig.mount.is_mounted());
        rig.mount.unmount().unwrap();
        assert!(successor.is_mounted());
    }
}

#[test]
fn a_holder_is_cut_off_with_a_warning() {
    if lacks(&[]) {
        return;
    }
    let rig = Rig::new(MIB);
    let file = rig.open();
    rig.mount.unmount().unwrap();
    assert_eq!(file.write_at(b"x", 0).unwrap_err().raw_os_error(), Some(libc::EIO));
    assert!(rig.spy.requests().is_empty());
    assert_eq!(Arc::strong_count(&rig.spy), 1);
    assert!(rig.warnings.lock().unwrap()[0].contains("still in use"));
    assert_eq!(fs::read_dir(rig.scratch.path()).unwrap().count(), 0);
}

#[test]
fn an_unmount_waits_for_a_running_request() {
    if lacks(&[]) {
        return;
    }
    let finished = Arc::new(AtomicBool::new(false));
    let done = finished.clone();
    let spy = Spy::with_hook(MIB, move |_| {
        // Longer than a holder is waited for.
        std::thread::sleep(std::time::Duration::from_millis(1500));
        done.store(true, SeqCst);
        Ok(())
    });
    let rig = Rig::with(spy, Mount::options());
    let file = rig.open();
    let writer = std::thread::spawn(move || file.write_all_at(b"x", 0));
    wait_until(|| !rig.spy.requests().is_empty());
    rig.mount.unmount().unwrap();
    assert!(finished.load(SeqCst));
    writer.join().unwrap().unwrap();
}
