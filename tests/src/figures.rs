//! How the benchmarks report.

/// The middle value.
pub fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}

/// The median of each figure that `run` gives, over five runs.
pub fn medians<const N: usize>(mut run: impl FnMut() -> [f64; N]) -> [f64; N] {
    let runs: Vec<_> = (0..5).map(|_| run()).collect();
    std::array::from_fn(|index| median(&runs.iter().map(|run| run[index]).collect::<Vec<_>>()))
}

/// What a figure must be.
#[derive(Clone, Copy, Debug)]
pub enum Goal {
    /// This or lower.
    AtMost(f64),
    /// This or higher.
    AtLeast(f64),
}

impl Goal {
    /// Whether `figure` reaches it, and its words.
    pub fn judge(self, figure: f64) -> (bool, String) {
        match self {
            Self::AtMost(most) => (figure <= most, format!("at most {most}")),
            Self::AtLeast(least) => (figure >= least, format!("at least {least}")),
        }
    }
}

/// Prints a figure, what it came from, and whether it reaches its goal.
pub fn report(name: &str, figure: f64, goal: Goal, detail: &str) {
    let (is_met, goal) = goal.judge(figure);
    println!("{} {name}: {figure:.3} ({goal}); {detail}", if is_met { "met   " } else { "MISSED" });
}

/// Whether `cargo bench` runs this, and not `cargo test --all-targets`.
pub fn is_benchmark() -> bool {
    std::env::args().any(|word| word == "--bench")
}

/// Whether the command line names this part of a benchmark, or names none.
pub fn is_chosen(name: &str) -> bool {
    let mut words = std::env::args().skip(1).filter(|word| !word.starts_with('-')).peekable();
    words.peek().is_none() || words.any(|word| word == name)
}
