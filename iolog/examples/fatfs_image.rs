//! Records the `fatfs` crate formatting an image and filling it with files.
//!
//! `cargo run -p iolog --example fatfs_image -- trace.log fat.raw`

use std::io::{Read, Write};
use std::path::Path;

use iolog::{DiskCursor, FileDisk, Logged, Logger, Payload};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> Result<()> {
    match &std::env::args_os().collect::<Vec<_>>()[..] {
        [_, log, image] => record(log.as_ref(), image.as_ref()),
        _ => Err("usage: fatfs_image LOG IMAGE".into()),
    }
}

pub(crate) fn record(log: &Path, image: &Path) -> Result<()> {
    let logger =
        Logger::builder().write_payload(Payload::Data).read_payload(Payload::Data).create(log)?;
    let disk = Logged::new(FileDisk::create(image, 8 << 20)?, logger.clone());

    fatfs::format_volume(DiskCursor::new(&disk), fatfs::FormatVolumeOptions::new())?;
    logger.mark("formatted")?;

    let volume = fatfs::FileSystem::new(DiskCursor::new(&disk), fatfs::FsOptions::new())?;
    let folder = volume.root_dir().create_dir("notes")?;
    for number in 0..12 {
        let (name, text) =
            (format!("note {number}.txt"), format!("line of note {number}\n").repeat(300 * number));
        folder.create_file(&name)?.write_all(text.as_bytes())?;
        let mut read_back = String::new();
        folder.open_file(&name)?.read_to_string(&mut read_back)?;
        assert_eq!(read_back, text);
    }
    folder.remove("note 3.txt")?;
    drop(folder);
    volume.unmount()?;
    Ok(logger.close()?)
}
