//! Words a stale read, with what its data resembles.

use std::fmt::Write;

use super::contents::{Conflict, Contents};
use super::finding::{FindingKind, Findings, Resemblance, Severity, Sort};
use crate::Request;
use crate::bytes::zero_digest;

pub(super) const STALE: Sort = (Severity::Error, FindingKind::StaleRead);

/// Adds one finding for each request that `read` contradicts.
pub(super) fn report(
    read: &Request,
    mut conflicts: Vec<Conflict>,
    contents: &Contents,
    findings: &mut Findings,
) {
    conflicts.sort_by_key(|conflict| conflict.expected.request.event);
    conflicts.dedup_by_key(|conflict| conflict.expected.request.event);
    for conflict in conflicts {
        let (cell, expected) = (conflict.cell, &conflict.expected.request);
        let message = || format!("{read} differs from {expected}, first at {cell}");
        let Some(finding) = findings.add(STALE, &[read, expected], Some(cell), message) else {
            continue;
        };
        finding.matches = resemblance(&conflict, contents);
        let text = &mut finding.message;
        // Writing to a string cannot fail.
        let _ = match &finding.matches {
            Some(Resemblance::OlderWrite { request }) => {
                write!(text, "; it matches the older {request}")
            }
            Some(Resemblance::OtherOffset { request, offset_bytes }) => {
                write!(text, "; it matches another offset, {offset_bytes}, as left by {request}")
            }
            Some(Resemblance::Zeros { discard: Some(discard) }) => {
                write!(text, "; it is zeros, near the later {discard}")
            }
            Some(Resemblance::Zeros { discard: None }) => write!(text, "; it is zeros"),
            None => Ok(()),
        };
    }
}

fn resemblance(conflict: &Conflict, contents: &Contents) -> Option<Resemblance> {
    let cell = conflict.cell;
    if conflict.found_digest == zero_digest(cell) {
        let discard = contents.discard_near(cell, conflict.expected.request.event).cloned();
        return Some(Resemblance::Zeros { discard });
    }
    let (request, offset_bytes) = contents.writer_of(conflict.found_digest, cell)?;
    let request = request.clone();
    Some(match offset_bytes == cell.offset_bytes {
        true => Resemblance::OlderWrite { request },
        false => Resemblance::OtherOffset { request, offset_bytes },
    })
}
