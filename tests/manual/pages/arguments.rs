//! Parses every `iolog` command line that the manual and the help show, whether or not it can run.

use crate::markdown;

/// How many command lines `code` has. Each must parse.
fn parse_all(place: &str, code: &str) -> usize {
    let mut count = 0;
    for line in code.replace("\\\n", " ").lines() {
        let words = shlex::split(line).unwrap_or_else(|| panic!("{place}: bad quotes in {line}"));
        for command in words.split(|word| ["|", "&", "&&", ">", "<"].contains(&word.as_str())) {
            let mut command = command.strip_prefix(&["sudo".to_owned()]).unwrap_or(command);
            // The command that one of ours runs may be ours too.
            while command.first().is_some_and(|program| program == "iolog") {
                if let Err(error) = iolog_cli::command().try_get_matches_from(command) {
                    assert!(!error.use_stderr(), "{place}: {line}\n{error}");
                }
                count += 1;
                command = command.splitn(2, |word| word == "--").nth(1).unwrap_or_default();
            }
        }
    }
    count
}

#[test]
fn the_command_lines_of_every_block_parse() {
    let blocks = markdown::pages().into_iter().flat_map(|page| markdown::blocks(&page));
    let parsed = blocks
        .filter(|block| block.language() == "sh")
        .map(|block| parse_all(&format!("{}:{}", block.page, block.line), &block.code));
    assert!(parsed.sum::<usize>() > 40);
}

#[test]
fn every_command_has_examples_in_its_help_and_they_parse() {
    for command in iolog_cli::command().get_subcommands() {
        let (name, examples) = (command.get_name(), command.get_after_help().unwrap().to_string());
        assert!(parse_all(name, &examples) > 0, "{name} has no example");
    }
}

#[test]
fn the_commands_and_flags_that_sentences_name_exist() {
    let (program, mut count) = (iolog_cli::command(), 0);
    for page in markdown::pages() {
        for span in markdown::read(&page).split("`iolog ").skip(1) {
            let span = span.split('`').next().unwrap();
            let mut words = span.split([' ', '\n', '[', ']']).take_while(|&word| word != "--");
            let name = words.next().unwrap();
            if name == "COMMAND" || name.starts_with('-') {
                continue;
            }
            let command = program.find_subcommand(name).unwrap_or_else(|| panic!("{page}: {span}"));
            for flag in words.filter_map(|word| word.strip_prefix("--")) {
                let is_known = command.get_arguments().any(|known| known.get_long() == Some(flag));
                assert!(is_known, "{page}: iolog {name} has no --{flag}");
            }
            count += 1;
        }
    }
    assert!(count > 20);
}
