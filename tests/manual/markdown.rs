//! Finds the manual's pages and their code blocks. `docs/architecture.md` says how they are marked.

use std::fs;
use std::path::{Path, PathBuf};

pub(crate) fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().to_owned()
}

/// The files of a folder with this extension, relative to the root and sorted.
pub(crate) fn files(folder: &str, extension: &str) -> Vec<String> {
    let entries = fs::read_dir(root().join(folder)).unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut files: Vec<_> = names
        .filter(|name| name.ends_with(extension))
        .map(|name| format!("{folder}/{name}"))
        .collect();
    files.sort();
    files
}

pub(crate) fn pages() -> Vec<String> {
    [vec!["README.md".to_owned()], files("docs", ".md")].concat()
}

pub(crate) fn read(file: &str) -> String {
    fs::read_to_string(root().join(file)).unwrap_or_else(|error| panic!("{file}: {error}"))
}

/// A file's name without its folder and extension, as a Rust name.
pub(crate) fn stem(file: &str) -> String {
    Path::new(file).file_stem().unwrap().to_string_lossy().to_lowercase().replace('-', "_")
}

#[derive(Default)]
pub(crate) struct Block {
    pub(crate) page: String,
    pub(crate) line: usize,
    /// How many headings come before it.
    pub(crate) section: usize,
    /// The language, and then the block's options.
    pub(crate) words: Vec<String>,
    /// Shell commands from the comment before it.
    pub(crate) before: String,
    pub(crate) code: String,
}

impl Block {
    pub(crate) fn language(&self) -> &str {
        self.words.first().map_or("", String::as_str)
    }

    pub(crate) fn option(&self, key: &str) -> Option<&str> {
        self.words.iter().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
    }

    /// What a Rust block is called as a program, or a C block as a file.
    pub(crate) fn program(&self) -> String {
        let made_up = || format!("{}_{}", stem(&self.page), self.line);
        self.option("name").map_or_else(made_up, str::to_owned)
    }
}

pub(crate) fn blocks(page: &str) -> Vec<Block> {
    let (text, mut blocks) = (read(page), Vec::new());
    let (mut lines, mut section, mut before) = (text.lines().zip(1..), 0, "");
    while let Some((text, line)) = lines.next() {
        section += usize::from(text.starts_with('#'));
        if let Some(commands) = text.strip_prefix("<!-- before: ") {
            before = commands.strip_suffix("-->").expect("a comment on one line");
        } else if let Some(words) = text.trim_start().strip_prefix("```") {
            let code = lines.by_ref().take_while(|line| line.0.trim() != "```");
            blocks.push(Block {
                page: page.to_owned(),
                line,
                section,
                words: words.split_whitespace().map(str::to_owned).collect(),
                before: std::mem::take(&mut before).to_owned(),
                code: code.flat_map(|line| [line.0, "\n"]).collect(),
            });
        }
    }
    blocks
}
