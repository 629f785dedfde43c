//! A report for a CI system, in JUnit's XML.

use std::fmt::Display;
use std::time::Instant;

use super::markup::escaped;
use super::summary::Summary;

/// It has a case for each cause, and one for each search that found none.
pub(crate) struct Junit {
    cases: Vec<String>,
    failure_count: usize,
    error_count: usize,
    skipped_count: usize,
    began: Instant,
}

impl Junit {
    pub(super) const BEGINNING: &str = "<?xml";

    pub(super) fn new() -> Self {
        Self {
            cases: Vec::new(),
            failure_count: 0,
            error_count: 0,
            skipped_count: 0,
            began: Instant::now(),
        }
    }

    fn add_case(&mut self, search: &str, name: &str, inside: String) {
        let [search, name] = [search, name].map(escaped);
        self.cases
            .push(format!(r#"<testcase classname="{search}" name="{name}">{inside}</testcase>"#));
    }

    pub(crate) fn add(&mut self, search: &str, summary: &Summary<'_>) {
        let coverage = format!("<system-out>{}</system-out>", escaped(summary.coverage()));
        for (place, finding) in summary.findings.iter().enumerate() {
            // Some systems show only one of the cases that share a name.
            let twins =
                summary.findings[..place].iter().filter(|other| other.title == finding.title);
            let name = match twins.count() {
                0 => finding.title.clone(),
                count => format!("{} ({})", finding.title, count + 1),
            };
            let kind = if finding.is_flaky { "flaky" } else { "failure" };
            let [reason, text] = [finding.reason, &finding.paragraph].map(escaped);
            let failure = format!(r#"<failure type="{kind}" message="{reason}">{text}</failure>"#);
            self.add_case(search, &name, failure + &coverage);
            self.failure_count += 1;
        }
        if summary.report.is_pass() {
            self.add_case(search, "no state fails", coverage);
        } else if summary.findings.is_empty() {
            self.add_error(search, &summary.coverage());
        }
    }

    pub(crate) fn add_error(&mut self, search: &str, message: &str) {
        self.add_case(
            search,
            "the test runs",
            format!(r#"<error message="{}"/>"#, escaped(message)),
        );
        self.error_count += 1;
    }

    pub(crate) fn add_skipped(&mut self, search: &str, reason: &str) {
        self.add_case(
            search,
            "no state fails",
            format!(r#"<skipped message="{}"/>"#, escaped(reason)),
        );
        self.skipped_count += 1;
    }

    pub(super) fn to_xml(&self, name: impl Display) -> String {
        let counts = format!(
            r#"name="{}" tests="{}" failures="{}" errors="{}" time="{:.3}""#,
            escaped(name),
            self.cases.len(),
            self.failure_count,
            self.error_count,
            self.began.elapsed().as_secs_f64()
        );
        format!(
            "{} version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {counts}>\n<testsuite {counts} skipped=\"{}\">\n{}\n</testsuite>\n</testsuites>\n",
            Self::BEGINNING,
            self.skipped_count,
            self.cases.join("\n")
        )
    }
}
