//! Stops a file that seems not to be a raw image from being treated as one.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use iolog::{Error, Result};

use crate::Hint;

/// What it is, and the bytes that it has at an offset.
const SIGNATURES: [(&str, usize, &[u8]); 10] = [
    ("a qcow2 image", 0, b"QFI\xfb"),
    ("a QED image", 0, b"QED\0"),
    ("a VMDK image", 0, b"KDMV"),
    ("a VMDK image", 0, b"COWD"),
    ("a VMDK descriptor", 0, b"# Disk DescriptorFile"),
    ("a VDI image", 64, b"\x7f\x10\xda\xbe"),
    ("a VHDX image", 0, b"vhdxfile"),
    ("a VHD image", 0, VHD_COOKIE),
    ("a Parallels image", 0, b"WithoutFreeSpace"),
    ("a log-writes log", 0, &crate::log_writes::MAGIC),
];
const VHD_COOKIE: &[u8] = b"conectix";

pub(super) fn refuse_if_not_raw(path: &Path) -> Result<()> {
    let mut file = File::open(path)?;
    let (mut head, mut tail) = (Vec::new(), Vec::new());
    (&mut file).take(512).read_to_end(&mut head)?;
    // A fixed VHD has only a footer.
    if file.seek(SeekFrom::End(-512)).is_ok() {
        file.take(512).read_to_end(&mut tail)?;
    }
    let signed = SIGNATURES
        .iter()
        .find(|(_, at, bytes)| head.get(*at..).is_some_and(|rest| rest.starts_with(bytes)));
    let what = match signed {
        Some((what, ..)) => what,
        None if tail.starts_with(VHD_COOKIE) => "a VHD image",
        None if head.len() >= 8 && iolog::is_native(&head) => {
            return Err(Error::refused(
                "it looks like an iolog log, not an image; check the order of the arguments",
            )
            .with_hint(Hint::ImageFormat));
        }
        None => return Ok(()),
    };
    Err(Error::refused(format_args!("it looks like {what}")).with_hint(Hint::ImageFormat))
}

pub(super) fn refuse_foreign_name(path: &Path) -> Result<()> {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    if ["qcow", "qcow2", "qed", "vdi", "vhd", "vhdx", "vmdk"].contains(&&*extension) {
        let message = format_args!("it would be a raw image named .{extension}");
        return Err(Error::refused(message).with_hint(Hint::ImageFormat));
    }
    Ok(())
}
