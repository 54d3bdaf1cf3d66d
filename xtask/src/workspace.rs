//! The repository's files and packages, and running programs in it.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use walkdir::{DirEntry, WalkDir};

/// Every feature but `candle`, which is [built apart](crate::candle).
pub const FEATURES: &str = "--features=graphloop/cudarc,graphloop/nvtx";

/// The top folder of the repository.
pub fn root() -> PathBuf {
    let own = env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    let mut root = PathBuf::from(own);
    root.pop();
    root
}

/// A command that runs in the top folder.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(root());
    command
}

/// A cargo command, from arguments with no spaces in them.
pub fn cargo(arguments: &str) -> Command {
    let mut cargo = command(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args(arguments.split_whitespace());
    cargo
}

/// Ways to run a command that make its failure an error.
pub trait Run {
    /// Shows the command and runs it.
    fn run(&mut self) -> Result<()>;
    /// Runs it and gives its standard output.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        eprintln!("$ {}", describe(self));
        self.stdout(Stdio::inherit()).read().map(drop)
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stderr(Stdio::inherit()).output();
        let output = output.with_context(|| format!("cannot start `{}`", describe(self)))?;
        ensure!(output.status.success(), "`{}` failed: {}", describe(self), output.status);
        Ok(String::from_utf8(output.stdout)?)
    }
}

fn describe(command: &Command) -> String {
    const MOST_WORDS: usize = 16;
    let program = Path::new(command.get_program()).file_name();
    let words = program.into_iter().chain(command.get_args()).map(OsStr::to_string_lossy);
    // A linter is given hundreds of files.
    let mut words: Vec<_> = words.take(MOST_WORDS + 1).collect();
    words.iter_mut().skip(MOST_WORDS).for_each(|word| *word = "...".into());
    words.join(" ")
}

/// Where `PATH` has a program.
pub fn on_path(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|dir| dir.join(program)).find(|path| path.is_file())
}

/// Gives a command a `PATH` that begins with this folder.
pub fn with_first_on_path(mut command: Command, folder: &Path) -> Result<Command> {
    let inherited = env::var_os("PATH").unwrap_or_default();
    command.env(
        "PATH",
        env::join_paths([folder.into()].into_iter().chain(env::split_paths(&inherited)))?,
    );
    Ok(command)
}

/// The source files with an extension, sorted, and relative to the top folder.
pub fn sources(extension: &str) -> Result<Vec<PathBuf>> {
    let is_source = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let is_made = matches!(&*name, "target" | "gpu-kit" | "dist" | "build")
            || entry.path().join("pyvenv.cfg").exists();
        entry.depth() == 0 || !(name.starts_with('.') || is_made)
    };
    let mut found = Vec::new();
    for entry in WalkDir::new(root()).sort_by_file_name().into_iter().filter_entry(is_source) {
        let path = entry?.into_path();
        if path.extension().is_some_and(|own| own == extension) {
            found.push(path.strip_prefix(root())?.into());
        }
    }
    Ok(found)
}

/// What `cargo metadata` says of the workspace's own packages.
pub struct Metadata(Value);

impl Metadata {
    pub fn read() -> Result<Self> {
        Ok(Self(serde_json::from_str(&cargo("metadata --no-deps --format-version 1").read()?)?))
    }

    pub fn packages(&self) -> impl Iterator<Item = &Value> {
        list(&self.0["packages"])
    }

    /// A folder under cargo's own, for a task's by-products.
    pub fn scratch(&self, name: &str) -> Result<PathBuf> {
        let folder = Path::new(text(&self.0["target_directory"])).join("xtask").join(name);
        std::fs::create_dir_all(&folder)?;
        Ok(folder)
    }
}

/// A JSON string; empty for anything else.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The items of a JSON array; none for anything else.
pub fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// A named part of a task.
pub type Step<T> = (&'static str, fn(&T) -> Result<()>);

/// The steps that `only` names, or all if it is empty.
pub fn pick<'a, T: ?Sized>(steps: &'a [Step<T>], only: &[String]) -> Result<Vec<&'a Step<T>>> {
    let names: Vec<&str> = steps.iter().map(|(name, _)| *name).collect();
    for name in only {
        ensure!(names.contains(&&**name), "there is no step `{name}`: try {}", names.join(", "));
    }
    Ok(steps
        .iter()
        .filter(|step| only.is_empty() || only.iter().any(|name| name == step.0))
        .collect())
}

/// Runs every step, so that one failure hides no other, and then names those that failed.
pub fn run_steps<'a, T: ?Sized + 'a>(
    steps: impl IntoIterator<Item = &'a Step<T>>,
    with: &T,
) -> Result<()> {
    let mut failed = Vec::new();
    for (name, step) in steps {
        eprintln!("== {name}");
        if let Err(error) = step(with) {
            eprintln!("error: {error:#}");
            failed.push(*name);
        }
    }
    ensure!(failed.is_empty(), "failed steps: {}", failed.join(", "));
    Ok(())
}
