//! What it costs a program to link `iolog`.

use std::collections::BTreeSet;
use std::path::Path;

use crate::support::scratch;

#[test]
fn a_crate_that_depends_on_iolog_alone_needs_at_most_20_others() {
    let (scratch, root) = (scratch(), Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    let manifest = format!(
        "package = {{ name = 'backend', edition = '2024' }}\n\
         lib.path = 'lib.rs'\n\
         dependencies.iolog.path = {:?}\n\
         [workspace]",
        root.join("iolog")
    );
    scratch.write("Cargo.toml", manifest);
    scratch.write("lib.rs", "");
    // These versions are at hand without a network.
    std::fs::copy(root.join("Cargo.lock"), scratch.path("Cargo.lock")).unwrap();
    let line = format!("'{}' tree --offline --edges normal,build --prefix none", env!("CARGO"));
    let tree = scratch.ok(&line).stdout;
    let others: BTreeSet<_> =
        tree.lines().skip(1).map(|line| line.trim_end_matches(" (*)")).collect();
    assert!(others.iter().any(|name| name.starts_with("iolog v")) && others.len() <= 20, "{tree}");
}
