//! Other processes on the file: mappings, asynchronous I/O and a kernel file system.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use iolog_capture::fuse::Mount;

use crate::rig::{MIB, Rig, Spy, lacks, noise, run};

const LOOP_NEEDS: &[&str] =
    &["root", "/dev/loop-control", "mkfs.ext4", "mount", "fstrim", "debugfs"];

fn python_with_mapping(path: &Path, script: &str) -> Command {
    let script = format!(
        "import mmap, os, sys\nm = mmap.mmap(os.open(sys.argv[1], os.O_RDWR), 0)\n{script}"
    );
    let mut command = Command::new("python3");
    command.args(["-c", &script]).arg(path);
    command
}

fn changes(spy: &Spy) -> Vec<String> {
    spy.requests().into_iter().filter(|request| !request.starts_with("read")).collect()
}

fn first_page_written_back() -> String {
    format!("write 0+{} writeback", rustix::param::page_size())
}

/// ext4 on a loop device, which goes away with the mount.
struct Ext4(PathBuf);

impl Ext4 {
    fn on(rig: &Rig, direct: bool) -> Self {
        let folder = rig.scratch.path().join("ext4");
        fs::create_dir(&folder).unwrap();
        run(Command::new("mkfs.ext4").args(["-q", "-b", "4096"]).arg(rig.mount.path()));
        run(Command::new("mount").args(["-o", "loop"]).arg(rig.mount.path()).arg(&folder));
        let ext4 = Self(folder);
        if direct {
            let device = run(Command::new("findmnt").args(["-no", "SOURCE"]).arg(&ext4.0));
            run(Command::new("losetup").args(["--direct-io=on", &device]));
        }
        ext4
    }
}

impl Drop for Ext4 {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("-l").arg(&self.0).output();
    }
}

/// Reads a file from the disk's bytes, after any journal has been replayed.
fn file_in_image(spy: &Spy, scratch: &Path, name: &str) -> Vec<u8> {
    let image = scratch.join("copy.raw");
    fs::write(&image, spy.bytes(0, 32 * MIB)).unwrap();
    run(Command::new("e2fsck").args(["-p", "-E", "journal_only"]).arg(&image));
    Command::new("debugfs").args(["-R", &format!("cat {name}")]).arg(image).output().unwrap().stdout
}

#[test]
fn stores_to_a_mapping_arrive_as_writeback() {
    if lacks(&["python3"]) {
        return;
    }
    let rig = Rig::new(MIB);
    run(&mut python_with_mapping(rig.mount.path(), "m[5:7] = b'hi'\nm.flush()"));
    assert_eq!(changes(&rig.spy), [&first_page_written_back(), "flush"]);
    assert_eq!(rig.spy.bytes(5, 2), b"hi");
}

#[test]
fn an_unmount_saves_a_live_mapping_without_a_flush() {
    if lacks(&["python3"]) {
        return;
    }
    let rig = Rig::new(MIB);
    let script = "m[5:7] = b'hi'\nprint(flush=True)\nsys.stdin.read()";
    let mut holder = python_with_mapping(rig.mount.path(), script);
    let mut holder = holder.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    holder.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    rig.mount.unmount().unwrap();
    holder.wait().unwrap();
    assert_eq!(changes(&rig.spy), [first_page_written_back()]);
    assert_eq!(rig.spy.bytes(5, 2), b"hi");
}

#[test]
fn asynchronous_synced_writes_are_fua_and_flush_nothing() {
    if lacks(&["fio"]) {
        return;
    }
    for engine in ["libaio", "io_uring"] {
        for direct in ["0", "1"] {
            let rig = Rig::new(MIB);
            run(Command::new("fio")
                .current_dir(rig.scratch.path())
                .args(["--name=job", "--rw=randwrite", "--bs=64k", "--iodepth=8", "--sync=dsync"])
                .args(["--verify=crc32c", "--ioengine", engine, "--direct", direct, "--filename"])
                .arg(rig.mount.path()));
            let changes = changes(&rig.spy);
            assert_eq!(changes.len(), 16, "{engine}: {changes:?}");
            assert!(changes.iter().all(|change| change.ends_with("+65536 fua")), "{changes:?}");
        }
    }
}

#[test]
fn ext4_on_a_loop_device_keeps_files_and_trims() {
    if lacks(LOOP_NEEDS) {
        return;
    }
    for direct in [false, true] {
        let rig = Rig::with(Spy::new(32 * MIB), Mount::options().punch_is_discard(true));
        let ext4 = Ext4::on(&rig, direct);
        let data = noise(1, 3 * MIB);
        fs::write(ext4.0.join("kept"), &data).unwrap();
        let before = rig.spy.requests().len();
        run(Command::new("fstrim").arg(&ext4.0));
        assert!(rig.spy.requests()[before..].iter().any(|request| request.starts_with("discard")));
        drop(ext4);
        rig.mount.unmount().unwrap();
        assert!(file_in_image(&rig.spy, rig.scratch.path(), "kept") == data);
    }
}

#[test]
fn an_unmount_under_a_live_file_system_saves_its_cache() {
    if lacks(LOOP_NEEDS) {
        return;
    }
    let rig = Rig::new(32 * MIB);
    let ext4 = Ext4::on(&rig, false);
    fs::write(ext4.0.join("cached"), "never synced").unwrap();
    rig.mount.unmount().unwrap();
    assert_eq!(file_in_image(&rig.spy, rig.scratch.path(), "cached"), b"never synced");
    assert!(rig.warnings.lock().unwrap()[0].contains("still in use by /dev/loop"));
    drop(ext4);
}
