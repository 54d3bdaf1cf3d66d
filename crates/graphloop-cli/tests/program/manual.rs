//! Holds the README and the docs to the files that they quote and link to.

use std::fs;
use std::path::{Path, PathBuf};

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Each piece of `text` that follows `open`, up to `close`.
fn between<'a>(text: &'a str, open: &str, close: &str) -> Vec<&'a str> {
    text.split(open).skip(1).filter_map(|rest| rest.split(close).next()).collect()
}

#[test]
fn the_readme_quotes_the_examples_as_they_are() {
    let readme = fs::read_to_string(root().join("README.md")).unwrap();
    for (open, file) in [
        ("```python", "crates/graphloop-python/examples/power_iteration.py"),
        ("```rust", "crates/graphloop/examples/jacobi.rs"),
    ] {
        let example = fs::read_to_string(root().join(file)).unwrap();
        let mut lines = example.lines().map(str::trim);
        for quoted in between(&readme, open, "```")[0].lines().map(str::trim) {
            assert!(quoted.is_empty() || lines.any(|line| line == quoted), "{file}: {quoted}");
        }
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let docs = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    for page in pages.chain([root().join("README.md")]) {
        let text = fs::read_to_string(&page).unwrap();
        let prose: String = text.split("```").step_by(2).collect();
        for link in between(&prose, "](", ")") {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let Ok(target) = fs::read_to_string(target) else { panic!("{page:?}: {link}") };
            let is_anchor = |heading: &&str| {
                let words = heading.replace(|c: char| c.is_ascii_punctuation() && c != '-', "");
                words.to_lowercase().replace(' ', "-") == anchor
            };
            let found = between(&target, "# ", "\n").iter().any(is_anchor);
            assert!(anchor.is_empty() || found, "{page:?}: {link}");
        }
    }
}
