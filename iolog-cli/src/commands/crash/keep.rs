//! What a crash test leaves behind for a CI system, and for whoever mends the failure.

use std::ffi::OsString;
use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use clap::Args;
use iolog::{Error, Result};

use super::junit::Junit;
use super::markup;
use super::summary::{Finding, Summary};
use crate::console;

/// A longer id is cut short in a folder's name, and ends with a digest.
const MAX_NAME_BYTES: usize = 48;

#[derive(Args)]
pub(crate) struct KeepArgs {
    /// Save each cause's smallest state here, with the checker's output and a script that runs it again
    #[arg(long, value_name = "DIR", help_heading = "Results")]
    keep_failures: Option<PathBuf>,
    /// Write JUnit XML, with a case for each cause
    #[arg(long, value_name = "FILE", help_heading = "Results")]
    junit: Option<PathBuf>,
}

impl KeepArgs {
    /// Trouble goes into the JUnit file too, or that of an earlier run would be believed.
    pub(crate) fn with_junit<T>(
        &self,
        input: &Path,
        test: impl FnOnce(&mut Junit) -> Result<T>,
    ) -> Result<T> {
        let (mut junit, file) = (
            Junit::new(),
            self.junit
                .as_deref()
                .map(|path| markup::create(path, "XML", Junit::BEGINNING))
                .transpose()?,
        );
        // Now, since a long search must not end in finding that it cannot be made.
        let made = self.keep_failures.as_deref().map_or(Ok(()), make_folder);
        let outcome = made.and_then(|()| test(&mut junit));
        if let Some(mut file) = file {
            outcome.as_ref().err().inspect(|error| junit.add_error("iolog", &error.to_string()));
            file.write_all(junit.to_xml(input.display()).as_bytes())?;
            file.keep()?;
        }
        outcome
    }

    /// The place of `below` among the failures, if they are kept.
    pub(crate) fn path(&self, below: &Path) -> Option<PathBuf> {
        Some(self.keep_failures.as_ref()?.join(below))
    }

    /// `words` are those after `iolog crash` that would rerun a state, apart from its id.
    pub(crate) fn save(
        &self,
        below: &Path,
        summary: &Summary<'_>,
        words: &[OsString],
    ) -> Result<()> {
        let Some(above) = self.path(below) else { return Ok(()) };
        for (place, finding) in summary.findings.iter().enumerate() {
            let folder = above.join(match finding.state {
                state if state.len() <= MAX_NAME_BYTES => state.to_owned(),
                state => {
                    format!("{state:.MAX_NAME_BYTES$}-{:016x}", iolog::digest(state.as_bytes()))
                }
            });
            if folder.exists() {
                console::tell(
                    "note",
                    format_args!("{} is there already, and is left as it is", folder.display()),
                );
                continue;
            }
            make_folder(&folder)?;
            describe(&folder, finding, words)
                .map_err(|error| Error::from(error).at(folder.display()))?;
            if let Some(crash) = summary.report.failures.get(place).map(|cause| cause.crash()) {
                for name in crash.device_names() {
                    let plain = name.replace(
                        |letter: char| !letter.is_alphanumeric() && !"-_,".contains(letter),
                        "_",
                    );
                    let path = folder.join(if name.is_empty() {
                        "image.raw".into()
                    } else {
                        format!("{plain:.50}.raw")
                    });
                    iolog_formats::save_raw(&crash.device(&name)?, &path, false)?;
                }
            }
            let cause = summary.report.folder_failures.get(place);
            cause.map(|cause| cause.save(folder.join("folder"))).transpose()?;
            console::tell("kept", folder.display());
        }
        Ok(())
    }
}

pub(crate) fn make_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).map_err(|error| Error::from(error).at(path.display()))
}

fn describe(folder: &Path, finding: &Finding<'_>, words: &[OsString]) -> std::io::Result<()> {
    let quoted = |word: &[u8]| shlex::bytes::try_quote(word).unwrap_or_default().into_owned();
    let words = Vec::from_iter(words.iter().map(|word| quoted(word.as_bytes())));
    let script = [
        &b"#!/bin/sh\n# On another machine, run this in the folder that stands for this one.\ncd "
            [..],
        &quoted(std::env::current_dir()?.as_os_str().as_bytes()),
        b" 2>/dev/null\nexec iolog crash --state ",
        finding.state.as_bytes(),
        b" ",
        &words.join(&b' '),
        b"\n",
    ];
    fs::write(folder.join("reproduce.sh"), script.concat())?;
    fs::set_permissions(folder.join("reproduce.sh"), PermissionsExt::from_mode(0o755))?;
    fs::write(folder.join("report.txt"), &finding.paragraph)?;
    fs::write(folder.join("output.txt"), finding.output)
}
