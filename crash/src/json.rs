//! A report as the command's `--json` prints it. The keys never change.

use serde_json::{Value, json};

use super::{Cause, Loss, Report};

/// Gives the code behind a lost request.
type Names<'a> = &'a mut dyn FnMut(&Loss) -> Value;

impl Report {
    /// What `iolog crash --json` prints. `names` gives the `stack` of each lost request.
    pub fn to_json(&self, names: Names<'_>) -> Value {
        json!({
            "states_checked": self.states_checked,
            "states_failed": self.states_failed,
            "exhaustive": self.is_exhaustive(),
            "points": self.points,
            "exhaustive_points": self.exhaustive_points,
            "ended_early": self.ended_early,
            "doubts": self.doubts,
            "failures": Value::from_iter(self.failures.iter().map(|cause| cause_json(cause, names))),
        })
    }
}

fn cause_json(cause: &Cause, names: Names<'_>) -> Value {
    json!({
        "state": cause.state,
        "lost": Value::from_iter(cause.lost.iter().map(|loss| loss.id)),
        "requests": Value::from_iter(cause.lost.iter().map(|loss| loss_json(loss, names(loss)))),
        "reordered": cause.reordered,
        "event": cause.event_number,
        "mark": cause.mark,
        "reason": cause.reason,
        "output": cause.output,
        "states": cause.states,
    })
}

fn loss_json(loss: &Loss, stack: Value) -> Value {
    json!({
        "id": loss.id,
        "event": loss.event_number,
        "device": loss.device,
        "op": loss.op.name(),
        "offset": loss.extent.offset_bytes,
        "length": loss.extent.length_bytes,
        "torn": Value::from_iter(loss.torn.iter().map(|run| [run.offset_bytes, run.length_bytes])),
        "growth": loss.is_growth,
        "origin": loss.origin.as_ref().map(|by| json!({"name": by.name, "pid": by.pid, "tid": by.tid})),
        "stack": stack,
    })
}
