//! The reasons that a log gives for not trusting it wholly.

use crate::{Warning, WarningKind};

/// The first few tell the story, and a log can hold any number.
const MAX_KEPT: usize = 64;
const TOO_MANY: &str = "there are more doubts than these, which iolog dump lists";

/// Distinct doubts, in the order in which they were first met.
#[derive(Clone, Debug, Default)]
pub(crate) struct Doubts {
    texts: Vec<String>,
    warned_count: usize,
}

impl Doubts {
    #[cold]
    pub(crate) fn add(&mut self, text: &str) {
        if self.texts.len() <= MAX_KEPT && !self.texts.iter().any(|known| known == text) {
            self.texts.push(if self.texts.len() < MAX_KEPT { text } else { TOO_MANY }.into());
        }
    }

    pub(crate) fn texts(&self) -> &[String] {
        &self.texts
    }

    /// A warning for each one that has had none yet.
    pub(crate) fn take_warnings(&mut self) -> Vec<Warning> {
        let fresh = &self.texts[std::mem::replace(&mut self.warned_count, self.texts.len())..];
        fresh
            .iter()
            .map(|text| Warning::new(WarningKind::Doubt, text).at("the recording is in doubt"))
            .collect()
    }
}
