//! `iolog inject`

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use clap::Args;
use iolog::{Body, End, Error, ErrorKind, Point, Reader, Result, Source};
use iolog_capture::{Fault, Faults};
use iolog_crash::Watch;
use iolog_formats::{Escaped, ImageFormat, write_json};
use iolog_support::command::{self, Ending};
use serde_json::{Value, json};

use super::crash::Junit;
use super::crash::keep::{KeepArgs, make_folder};
use super::crash::search::SearchArgs;
use super::crash::summary::Summary;
use crate::args::one_of;
use crate::bases::BaseArgs;
use crate::console;
use crate::signals::Interrupt;
use crate::template::CommandArgs;
use crate::units::{counted, parse_duration};

/// For a recorder to unmount and close its log.
const GRACE: Duration = Duration::from_millis(700);

#[derive(Args)]
pub(crate) struct Arguments {
    /// The folder or the image that the workload begins with; each run gets a copy
    #[arg(value_name = "DIR|IMAGE")]
    original: PathBuf,
    /// The checker, as one argument, with {} for the path. It is split as by a shell, and nothing is expanded
    #[arg(long, value_name = "CHECKER")]
    check: CommandArgs,
    /// What fails: the N-th such request in the first run, the next in the second, and so on
    #[arg(
        long,
        value_name = "OP[:N|:N+][=ERRNO]",
        default_value = "flush",
        help_heading = "Faults"
    )]
    fail: Fault,
    /// Count only the requests whose path or file name matches this
    #[arg(long, value_name = "GLOB", help_heading = "Faults")]
    fail_path: Option<String>,

    /// Record by tracing, with call stacks
    #[arg(long, help_heading = "Recording")]
    trace: bool,
    /// Show an image as a file, through FUSE [default: serve it over NBD]
    #[arg(long, alias = "mount", conflicts_with = "trace", help_heading = "Recording")]
    fuse: bool,
    /// What the image is, where its name does not say
    #[arg(long, value_name = "FORMAT", value_parser = one_of::<ImageFormat>(ImageFormat::NAMES), help_heading = "Recording")]
    image_format: Option<ImageFormat>,
    /// A run of the workload that takes longer is killed, and has failed
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = parse_duration, help_heading = "Recording")]
    run_timeout: Duration,

    #[command(flatten)]
    search: SearchArgs,
    #[command(flatten)]
    keep: KeepArgs,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    command: CommandArgs,
}

/// One run of the workload, in a private folder.
struct Run {
    fault: Option<Fault>,
    folder: tempfile::TempDir,
    ending: Ending,
    printed: String,
}

impl Drop for Run {
    fn drop(&mut self) {
        // What cannot be removed is left to whoever clears the temporary folder.
        let _ = iolog_support::folder::empty(self.folder.path());
    }
}

impl Run {
    fn log(&self) -> PathBuf {
        self.folder.path().join("run.log")
    }

    fn name(&self) -> String {
        self.fault.map_or("no fault".into(), |fault| fault.to_string())
    }

    fn trouble(&self, cause: &str) -> Error {
        let last_words = self
            .printed
            .lines()
            .rev()
            .filter(|line| !line.starts_with("iolog: done") && !line.starts_with("iolog: note"))
            .take(3);
        let last_words = Vec::from_iter(Vec::from_iter(last_words).into_iter().rev()).join("; ");
        Error::refused(format_args!(
            "with {}, {cause} ({}): {last_words}",
            self.name(),
            self.ending
        ))
    }

    /// The event at which its fault struck, if it did.
    fn injection(&self) -> Result<Option<u64>> {
        let mut log = Reader::open(self.log()).map_err(|_| self.trouble("the recording failed"))?;
        log.skip_payloads();
        while let Some(event) = log.next_event()? {
            match event.body {
                Body::Start(start) if start.flags.injected => return Ok(Some(event.number)),
                Body::Name(request) if request.injected => return Ok(Some(event.number)),
                _ => {}
            }
        }
        (log.end() == Some(End::Clean))
            .then_some(None)
            .ok_or_else(|| self.trouble("the recording was cut off"))
    }
}

impl Arguments {
    fn format_flag(&self) -> Option<OsString> {
        self.image_format.map(|format| format!("--image-format={format}").into())
    }

    /// In a process of its own, since a recorder takes over the signals. `None` if it was stopped.
    fn record(&self, fault: Option<Fault>, watch: &Watch) -> Result<Option<Run>> {
        let (folder, stop) = (command::private_folder()?, watch.stop_flag());
        let mut run = Run { fault, folder, ending: Ending::Code(0), printed: String::new() };
        let original = self
            .original
            .canonicalize()
            .map_err(|error| Error::from(error).at(self.original.display()))?;
        if !original.is_dir() && !original.is_file() {
            return Err(Error::refused("only a folder or a file can be copied for each run")
                .at(original.display()));
        }
        // A server may become another user, who must be able to reach its files.
        std::fs::set_permissions(
            run.folder.path(),
            std::os::unix::fs::PermissionsExt::from_mode(0o711),
        )?;
        let copy =
            run.folder.path().join("copy").with_extension(original.extension().unwrap_or_default());
        let (mut copier, mut recorder) =
            (Command::new("cp"), Command::new(std::env::current_exe()?));
        copier.arg("-a").args([&original, &copy]);
        recorder
            .arg0("iolog")
            .arg("record")
            .arg(&copy)
            .arg("--output")
            .arg(run.log())
            .args(self.format_flag());
        recorder.args(self.trace.then_some(["--trace", "--sample=stack"]).into_iter().flatten());
        if self.fuse {
            recorder.arg("--mount").arg(run.folder.path().join("mount"));
        }
        if let Some(fault) = fault {
            recorder.arg(format!("--fail={fault}"));
            recorder.args(self.fail_path.iter().map(|glob| format!("--fail-path={glob}")));
        }
        recorder.arg("--").args(self.command.words());
        for (step, mut command) in [copier, recorder].into_iter().enumerate() {
            let Some(ended) =
                command::run_with_grace(&mut command, (self.run_timeout, GRACE), &stop)?
            else {
                return Ok(None);
            };
            (run.ending, run.printed) = ended;
            if run.ending != Ending::Code(0) && (step == 0 || fault.is_none()) {
                return Err(run.trouble(["the copy failed", "the workload must succeed"][step]));
            }
        }
        Ok(Some(run))
    }

    /// The words that give `iolog crash` this log and its base.
    fn words_for(&self, log: PathBuf) -> Vec<OsString> {
        let base = self.original.is_file().then(|| Path::new(".").join(&self.original));
        let paths = [Path::new(".").join(log)].into_iter().chain(base);
        paths.map(OsString::from).chain(self.format_flag()).collect()
    }

    fn keep_log(&self, run: &Run, below: &Path) -> Result<Option<PathBuf>> {
        let Some(folder) = self.keep.path(below) else { return Ok(None) };
        make_folder(&folder)?;
        // An earlier log may be there, with the states that only it has.
        let log = tempfile::Builder::new()
            .prefix("run-")
            .suffix(".log")
            .disable_cleanup(true)
            .tempfile_in(&folder)?;
        std::fs::copy(run.log(), log.path())?;
        Ok(log.path().file_name().map(|name| folder.join(name)))
    }

    /// Gives it as JSON, and whether it has passed.
    fn test(
        &self,
        run: &Run,
        injection: Option<u64>,
        junit: &mut Junit,
        watch: &Watch,
    ) -> Result<(Value, bool)> {
        let (name, bases) = (run.name(), BaseArgs::of(&self.words_for(run.log()))?);
        let mut result = json!({"fault": run.fault.map(|_| &name), "event": injection, "ending": run.ending.to_string(), "report": null});
        let line = |text: &str| {
            let print = |out: &mut dyn std::io::Write| {
                writeln!(out, "{name}: the workload ended with {}; {text}", Escaped(run.ending))
            };
            (!self.json).then(|| console::report(print)).transpose()
        };
        let below = PathBuf::from(name.replace([':', '=', ' '], "-"));
        if run.ending == Ending::TimedOut {
            junit.add_error(&name, "the workload did not end");
            self.keep_log(run, &below)?;
            return line("it has failed").map(|_| (result, false));
        }
        let searched = self.search.settings(&bases).and_then(|settings| {
            // The run without a fault has vouched for the checker, and for the points before the fault.
            let settings = match injection.filter(|_| self.search.from.is_none()) {
                Some(number) => settings.from(Some(Point::Event(number))),
                None => settings,
            };
            self.search.run(
                (&bases, &self.check),
                settings.vets_checker(injection.is_none()),
                watch,
            )
        });
        let (report, subject) = match searched {
            Err(error) if error.kind() == ErrorKind::MissingPoint && injection.is_some() => {
                junit.add_skipped(&name, &error.to_string());
                result["skipped"] = error.to_string().into();
                return line(&format!("it is not checked, since {}", Escaped(error)))
                    .map(|_| (result, true));
            }
            searched => searched.map_err(|error| error.at(format_args!("with {name}")))?,
        };
        let summary = Summary::new(&report, subject, false);
        console::warn_all(&report.typed_warnings);
        line(&summary.coverage())?;
        (!self.json).then(|| console::report(|out| summary.print_findings(out))).transpose()?;
        junit.add(&name, &summary);
        if report.states_failed > 0
            && let Some(log) = self.keep_log(run, &below)?
        {
            let mut words = self.words_for(log);
            words.extend(
                self.search.checker_flags().into_iter().chain(["--".into()]).map(OsString::from),
            );
            self.keep.save(&below, &summary, &[&words, self.check.words()].concat())?;
        }
        result["report"] = summary.to_json();
        Ok((result, report.is_pass()))
    }

    fn test_all(&self, junit: &mut Junit, watch: &Watch) -> Result<bool> {
        let faults = (self.fail.number()..=u64::MAX).map(|number| Some(self.fail.at(number)));
        let (mut runs, mut failed_count) = (Vec::new(), 0);
        for fault in [None].into_iter().chain(faults) {
            let Some(run) = self.record(fault, watch)? else { break };
            let injection = if run.ending == Ending::TimedOut { None } else { run.injection()? };
            match (fault, injection) {
                _ if run.ending == Ending::TimedOut => {}
                (Some(_), None) if runs.len() == 1 => {
                    return Err(run.trouble("no request was failed"));
                }
                (Some(_), None) => break,
                _ => {}
            }
            let (result, is_pass) = self.test(&run, injection, junit, watch)?;
            runs.push(result);
            failed_count += u64::from(!is_pass);
            // What fails without a fault would fail in every run.
            if !is_pass && (fault.is_none() || self.search.fail_fast) {
                break;
            }
        }
        console::report(|out| match self.json {
            true => write_json(out, &json!({"runs_failed": failed_count, "runs": runs})),
            false => {
                writeln!(out, "tried {}: {failed_count} failed", counted(runs.len() as u64, "run"))
            }
        })?;
        Ok(failed_count == 0)
    }
}

pub(super) fn run(arguments: &Arguments) -> Result<ExitCode> {
    if !arguments.command.mentions("") {
        return Err(Error::invalid("give the workload after --, with {} for the path of its copy"));
    }
    crate::allocator::keep_mapping_large_blocks();
    let watch = Watch::default();
    let interrupt = Interrupt::sets(&watch.stop_flag())?;
    let is_pass = arguments.keep.with_junit(&arguments.original, |junit| {
        Faults::new(&[], arguments.fail_path.as_deref())?;
        arguments.search.check_checker(&arguments.check)?;
        arguments.search.check_for_runs()?;
        warn_of_links(&arguments.original);
        let is_pass = arguments.test_all(junit, &watch)?;
        interrupt.exit_code().inspect(|_| junit.add_error("iolog", "it was stopped"));
        Ok(is_pass)
    })?;
    Ok(interrupt.exit_code().map_or(console::finding_if(!is_pass), ExitCode::from))
}

/// What cannot be read is left for the copy to fail on.
fn warn_of_links(folder: &Path) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        match entry.path().read_link() {
            Ok(target) if target.is_absolute() => console::tell(
                "warning",
                format_args!(
                    "{} leads out of the copy, so every run shares what is there, unrecorded",
                    entry.path().display()
                ),
            ),
            Ok(_) => {}
            Err(_) => warn_of_links(&entry.path()),
        }
    }
}
