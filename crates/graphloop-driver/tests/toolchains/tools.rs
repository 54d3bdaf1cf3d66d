//! Finds the tools that a test needs, and runs them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use libtest_mimic::{Failed, Trial};

pub const CUDA: &str = "GRAPHLOOP_TEST_CUDA";
pub const ROCM: &str = "GRAPHLOOP_TEST_ROCM";
pub const HIP_HEADERS: &str = "GRAPHLOOP_TEST_HIP_HEADERS";

pub type Outcome<T = ()> = Result<T, Failed>;

/// A test that is given a scratch folder. It is ignored, with the reason, unless each of `needs`
/// is there: a variable of ours that is set, or a program on the `PATH`.
pub fn trial(
    name: impl Into<String>,
    needs: &[&str],
    test: impl FnOnce(&Path) -> Outcome + Send + 'static,
) -> Trial {
    let name = name.into();
    let folder = format!("graphloop-{}-{}", std::process::id(), name.replace(['/', ':'], "-"));
    let trial = Trial::test(name, move || {
        let scratch = Scratch(env::temp_dir().join(folder));
        fs::create_dir(&scratch.0)?;
        test(&scratch.0)
    });
    match needs.iter().find(|need| !is_there(need)) {
        Some(need) => trial.with_kind(format!("needs {need}")).with_ignored_flag(true),
        None => trial,
    }
}

fn is_there(need: &str) -> bool {
    if need.starts_with("GRAPHLOOP_") {
        return env::var_os(need).is_some_and(|path| !path.is_empty());
    }
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|bin| bin.join(need).is_file())
}

/// What a variable names.
pub fn path(variable: &str) -> PathBuf {
    env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set")).into()
}

/// A path within this crate.
pub fn own(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Writes a file, and returns its path.
pub fn write(folder: &Path, name: &str, contents: impl AsRef<[u8]>) -> Outcome<PathBuf> {
    fs::write(folder.join(name), contents)?;
    Ok(folder.join(name))
}

/// What a command prints, if it succeeds.
pub fn run(command: &mut Command) -> Outcome<String> {
    let output = command.output()?;
    if !output.status.success() {
        let errors = String::from_utf8_lossy(&output.stderr);
        return Err(format!("{command:?}: {}\n{errors}", output.status).into());
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

struct Scratch(PathBuf);

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}
