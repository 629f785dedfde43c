//! What a test may need beyond Rust: other programs, root, mounts and loop devices.

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::process::Stdio;

use crate::scratch::{Running, Scratch, wait_for};

/// `PATH`, with the folders in which Debian keeps `mkfs` and `losetup`.
pub(crate) fn search_path() -> OsString {
    let mut path = std::env::var_os("PATH").unwrap_or_default();
    path.push(":/usr/sbin:/sbin");
    path
}

/// Whether a test can run. If not, it says why, or fails when `CI` is set.
pub fn can_run(is_met: bool, need: &str) -> bool {
    if !is_met {
        assert!(std::env::var_os("CI").is_none(), "CI must provide {need}");
        // Past the harness, which hides what a passing test prints.
        let test = std::thread::current().name().unwrap_or("a benchmark").to_owned();
        std::io::stderr()
            .write_all(format!("skipped {test}: it needs {need}\n").as_bytes())
            .unwrap();
    }
    is_met
}

/// [`can_run`] for programs by name, devices by path, and `root`.
pub fn has(needs: &[&str]) -> bool {
    needs.iter().all(|&need| {
        let is_met = match need {
            "root" => std::process::Command::new("id")
                .arg("-u")
                .output()
                .is_ok_and(|id| id.stdout == b"0\n"),
            _ if need.starts_with('/') => {
                std::fs::File::options().read(true).write(true).open(need).is_ok()
            }
            _ => std::env::split_paths(&search_path()).any(|folder| folder.join(need).is_file()),
        };
        can_run(is_met, need)
    })
}

/// Runs a command line when it is dropped.
pub struct Cleanup<'a>(pub &'a Scratch, pub String);

impl Drop for Cleanup<'_> {
    fn drop(&mut self) {
        self.0.run(&self.1);
    }
}

/// Attaches a new loop device to a file, and returns its path.
pub fn loop_device<'a>(scratch: &'a Scratch, file: &str) -> (String, Cleanup<'a>) {
    let device = scratch.ok(&format!("losetup --find --show {file}")).stdout.trim().to_owned();
    assert!(device.starts_with("/dev/loop"), "{device}");
    let detach = Cleanup(scratch, format!("losetup --detach {device}"));
    (device, detach)
}

/// Mounts `what`, with its options, on a new folder.
pub fn mount<'a>(scratch: &'a Scratch, what: &str, folder: &str) -> Cleanup<'a> {
    std::fs::create_dir_all(scratch.path(folder)).unwrap();
    scratch.ok(&format!("mount {what} {folder}"));
    Cleanup(scratch, format!("umount {folder}"))
}

/// Starts an NBD server whose command line has `{}` for its socket, and returns its URI.
pub fn nbd_server(scratch: &Scratch, line: &str) -> (String, Running) {
    let socket =
        tempfile::Builder::new().make_in(scratch.path(""), |_| Ok(())).unwrap().path().to_owned();
    let socket = socket.to_str().unwrap();
    let mut server = scratch.spawn(&line.replace("{}", socket), Stdio::null());
    wait_for(line, || {
        assert!(server.child.try_wait().unwrap().is_none(), "{line}: {:?}", server.printed());
        is_listening(Path::new(socket))
    });
    (format!("nbd+unix:///?socket={socket}"), server)
}

/// Asks the kernel, because a trial connection would count as a client.
pub fn is_listening(socket: &Path) -> bool {
    let Ok(table) = std::fs::read_to_string("/proc/net/unix") else { return socket.exists() };
    table
        .lines()
        .any(|line| line.contains(" 00010000 ") && line.ends_with(socket.to_str().unwrap()))
}
