//! Results as the command's `--json` prints them. The keys never change.

use iolog::OpKind;
use serde_json::{Value, json};

use crate::{Difference, Percentiles, StaleBlocks, Summary, Verification};

impl Verification {
    /// What `iolog verify --json` prints.
    pub fn to_json(&self) -> Value {
        json!({
            "judged_bytes": self.judged_bytes,
            "unjudged_bytes": self.unjudged_bytes,
            "differing_bytes": self.differing_bytes(),
            "differences": Value::from_iter(self.stale.iter().map(stale_json)),
        })
    }
}

fn stale_json(stale: &StaleBlocks) -> Value {
    json!({
        "offset": stale.extent.offset_bytes,
        "length": stale.extent.length_bytes,
        "id": stale.id,
        "device": stale.device,
        "event": stale.event_number,
        "time_ns": stale.time_ns,
        "op": stale.op.name(),
        "difference": difference_json(&stale.difference),
    })
}

fn difference_json(difference: &Difference) -> Value {
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let (kind, expected, found) = match difference {
        Difference::Bytes { expected, found, .. } => {
            ("bytes", Some(hex(expected)), Some(hex(found)))
        }
        Difference::Digest { expected, found, .. } => {
            ("digest", Some(format!("{expected:016x}")), Some(format!("{found:016x}")))
        }
        _ => ("missing", None, None),
    };
    json!({"kind": kind, "offset": difference.offset_bytes(), "expected": expected, "found": found})
}

fn percentiles_json(times: Percentiles) -> Value {
    let Percentiles { count, p50_ns, p90_ns, p99_ns, p999_ns, max_ns, .. } = times;
    json!({"count": count, "p50": p50_ns, "p90": p90_ns, "p99": p99_ns, "p999": p999_ns, "max": max_ns})
}

impl Summary {
    /// What `iolog replay --json` prints, before the command adds its advice to the warnings.
    pub fn to_json(&self) -> Value {
        let operations = OpKind::ALL.map(|kind| {
            let op = self.op(kind);
            (
                kind.name(),
                json!({
                    "count": op.count,
                    "bytes": op.bytes,
                    "recorded_latency_ns": op.recorded_latency.map(percentiles_json),
                    "replayed_latency_ns": op.replayed_latency.map(percentiles_json),
                }),
            )
        });
        let mismatches = self.first_mismatches.iter().map(|read| {
            json!({
                "id": read.id,
                "device": read.device,
                "event": read.event_number,
                "offset": read.extent.offset_bytes,
                "length": read.extent.length_bytes,
                "difference": difference_json(&read.difference),
            })
        });
        let failures = self.failures.iter().map(|failure| json!({
        "id": failure.id, "device": failure.device, "event": failure.event_number, "error": failure.errno.get(), "message": failure.to_string(),
    }));
        json!({
            "requests": self.requests,
            "verified_reads": self.verified_reads,
            "mismatches": self.mismatches,
            "unjudged_reads": self.unjudged_reads,
            "elapsed_ns": self.elapsed_ns,
            "lateness_ns": percentiles_json(self.lateness.unwrap_or_default()),
            "operations": Value::from_iter(operations),
            "races": self.races,
            "unfinished": self.unfinished,
            "skipped": {"failed": self.skipped_failed, "by_choice": self.skipped_by_choice},
            "filled_writes": self.filled_writes,
            "gaps": self.gaps,
            "lacks_beginning": self.lacks_beginning,
            "stopped_at_event": self.stopped_at_event,
            "first_mismatches": Value::from_iter(mismatches),
            "failures": Value::from_iter(failures),
            "engine": self.engine.name(),
            "depth": self.depth,
            "warnings": self.warnings,
            "notes": self.notes,
        })
    }
}
