//! Imports among the core's modules run one way.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

/// Low to high. A module may use those of its own line, and of the lines before it.
const LAYERS: &[&[&str]] = &[
    &["location", "trace"],
    &["error", "warning"],
    &["device"],
    &["condition", "options"],
    &["program"],
    &["footprint"],
    &["plan"],
    &["schedule"],
    &["emit"],
    &["run"],
    &["show"],
    &["capture"],
    &["assemble", "candle", "cudarc", "testing"],
    &["internal"],
];

fn layer(module: &str) -> usize {
    let found = LAYERS.iter().position(|layer| layer.contains(&module));
    found.unwrap_or_else(|| panic!("give the module `{module}` a place in LAYERS"))
}

fn first_word(text: &str) -> &str {
    text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or_default()
}

/// The first name of each path in `a::b`, or in `{a::{b, c}, d}`.
fn roots(paths: &str) -> Vec<&str> {
    let (mut depth, mut roots) = (0, vec![first_word(paths)]);
    for (at, c) in paths.char_indices().take_while(|_| paths.starts_with('{')) {
        depth += i32::from(c == '{') - i32::from(c == '}');
        match (depth, c) {
            (0, _) => break,
            (1, '{' | ',') => roots.push(first_word(&paths[at + 1..])),
            _ => {}
        }
    }
    roots.into_iter().filter(|root| !root.is_empty()).collect()
}

/// The module behind each name that the crate's root exports.
fn exports(root: &str) -> HashMap<&str, &str> {
    let imports = root.split("pub use ").skip(1).filter_map(|import| import.split_once("::"));
    let names =
        imports.flat_map(|(from, names)| roots(names).into_iter().map(move |it| (it, from)));
    names.collect()
}

/// The higher modules that `code` uses. Links in comments are no use.
fn upward(module: &str, code: &str, root: &str) -> Vec<String> {
    let lines: Vec<_> = code.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let (code, exports) = (lines.join("\n"), exports(root));
    let used = code.split("crate::").skip(1).flat_map(roots);
    let used = used.map(|name| (name, exports.get(name).copied().unwrap_or(name)));
    used.filter(|(_, from)| root.contains(&format!("mod {from};")) && layer(from) > layer(module))
        .map(|(name, from)| format!("crate::{name}, of {from}"))
        .collect()
}

fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.into()],
    }
}

#[test]
fn no_module_uses_a_higher_one() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (root, mut faults) = (fs::read_to_string(src.join("lib.rs")).unwrap(), Vec::new());
    for file in files(&src).iter().filter(|file| file.extension().is_some_and(|it| it == "rs")) {
        let name = file.strip_prefix(&src).unwrap().to_str().unwrap();
        // Unit tests make their input through the whole library.
        if name != "lib.rs" && !name.ends_with("tests.rs") {
            let used = upward(first_word(name), &fs::read_to_string(file).unwrap(), &root);
            faults.extend(used.iter().map(|used| format!("{name} uses {used}")));
        }
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn an_upward_import_is_found_in_each_form() {
    let root = "mod device; mod error; mod run; pub use error::Error; pub use run::{Graph, Run};";
    for code in [
        "use crate::run::Queue;",
        "use crate::{Error, Graph};",
        "use crate::{\n    error::{self, Error},\n    run::Queue,\n};",
        "fn f(run: &crate::Run) {}",
    ] {
        assert_eq!(upward("device", code, root).len(), 1, "{code}");
        assert_eq!(upward("run", code, root).len(), 0, "{code}");
    }
}
