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

fn read(path: &str) -> String {
    fs::read_to_string(root().join(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
}

/// The pages in a folder and in those under it.
fn pages_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = paths.flat_map(|path| if path.is_dir() { pages_under(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "md")).collect()
}

/// The GPU kit runs the Python examples, and `cargo xtask test c` the other. Rust's are doctests.
#[test]
fn each_guide_starts_with_a_whole_example() {
    for (page, language, file) in [
        ("pytorch", "python", "graphloop-python/examples/jit_cg.py"),
        ("warp", "python", "graphloop-python/examples/warp_loop.py"),
        ("python", "python", "graphloop-python/examples/power_iteration.py"),
        ("c", "cpp", "graphloop-c/examples/loop.cpp"),
    ] {
        let (text, example) = (read(&format!("docs/{page}.md")), read(&format!("crates/{file}")));
        let start = example.find("\nimport ").or(example.find("\n#include ")).unwrap();
        assert_eq!(
            between(&text, &format!("```{language}"), "```")[0],
            &example[start..],
            "{page}"
        );
    }
}

/// A registry shows it away from the repository, where a relative link would lead nowhere.
#[test]
fn each_package_has_a_page_without_links() {
    for folder in fs::read_dir(root().join("crates")).unwrap() {
        let page = read(&format!("crates/{}/README.md", folder.unwrap().file_name().display()));
        assert!(page.contains("loops and branches") && !page.contains("]("), "{page}");
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let top = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md"].map(|name| root().join(name));
    for page in pages_under(&root().join("docs")).into_iter().chain(top) {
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
