//! Follows the manual's links.

use std::path::Path;

use crate::markdown;

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
    words.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
}

#[test]
fn every_link_leads_somewhere_and_the_readme_lists_every_page() {
    let readme = markdown::read("README.md");
    for page in markdown::pages() {
        assert!(page == "README.md" || readme.contains(&format!("]({page}) |")), "{page}");
        for link in markdown::read(&page).split("](").skip(1).filter(|to| !to.starts_with("http")) {
            let link = link.split(')').next().unwrap();
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let file = match file {
                "" => page.clone(),
                _ => Path::new(&page).with_file_name(file).display().to_string(),
            };
            assert!(markdown::root().join(&file).exists(), "{page}: {link}");
            if !heading.is_empty() {
                let text = markdown::read(&file);
                let mut headings = text.lines().filter(|line| line.starts_with('#'));
                assert!(headings.any(|line| anchor(line) == heading), "{page}: {link}");
            }
        }
    }
}
