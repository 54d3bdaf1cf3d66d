//! Builds C++ that imitates a GPU with the host's compiler, and loads it.

use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;
use std::{fs, io};

use libloading::Library;

use super::cache::cached;
use crate::{DriverError, Failure, Result, gpu};

const COMPILER: &str = "c++";
const FIBERS: &str = include_str!("fibers.h");
const OPTIONS: &str = "-std=c++17 -w -shared -fPIC -fvisibility=hidden -ffp-contract=off \
                       -fno-strict-aliasing -fwrapv -U_FORTIFY_SOURCE";

/// Compiled code, which stays loaded until this is dropped.
#[derive(Debug)]
pub struct HostLibrary(Library);

impl HostLibrary {
    /// Builds `source`, without optimisation, behind `fibers.h`.
    pub fn build(source: &str) -> Result<Self> {
        Self::build_by(source, |folder| {
            write(&folder.join("source.cpp"), source)?;
            compile(folder, "-include fibers.h source.cpp -o made")
        })
    }

    /// `make` gets a folder that holds `fibers.h`. What it gives depends on `key` alone.
    pub(super) fn build_by(key: &str, make: impl FnOnce(&Path) -> Result<Vec<u8>>) -> Result<Self> {
        static VERSION: OnceLock<Option<Vec<u8>>> = OnceLock::new();
        let ask = || Some(Command::new(COMPILER).arg("--version").output().ok()?.stdout);
        let version = gpu::text(VERSION.get_or_init(ask).as_deref().unwrap_or_default());
        let (machine, release) = (std::env::consts::ARCH, env!("CARGO_PKG_VERSION"));
        let folder = tempfile::tempdir().map_err(no_files)?;
        let built =
            cached(&format!("{version} {machine} {release} {OPTIONS}\n{FIBERS}\n{key}"), || {
                write(&folder.path().join("fibers.h"), FIBERS)?;
                make(folder.path())
            })?;
        let path = folder.path().join("kernels.so");
        write(&path, built)?;
        // SAFETY: whoever runs a kernel of this source vouches for it, and until then only its
        // static variables are made.
        let library = unsafe { Library::new(&path) }.map_err(|error| {
            gpu::refusal("dlopen", Failure::BadImage, "cannot load the kernels", error.to_string())
        })?;
        Ok(Self(library))
    }

    /// The address of what the source marked `FIBERS_EXPORT`.
    pub fn symbol(&self, name: &str) -> Option<usize> {
        gpu::symbol(&self.0, name)
    }
}

/// Runs the compiler in `folder`, and gives the file `made` that `arguments` ask for.
pub(super) fn compile(folder: &Path, arguments: &str) -> Result<Vec<u8>> {
    let mut command = Command::new(COMPILER);
    command.current_dir(folder).args(OPTIONS.split(' ').chain(arguments.split(' ')));
    let output = command.output().map_err(|error| {
        gpu::refusal(COMPILER, Failure::NoDriver, "cannot start the compiler", error.to_string())
    })?;
    if !output.status.success() {
        let error = gpu::refusal(COMPILER, Failure::BadImage, "the source does not compile", "");
        return Err(gpu::explained(error, &gpu::text(&output.stderr)));
    }
    fs::read(folder.join("made")).map_err(no_files)
}

pub(super) fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
    folder.and_then(|()| fs::write(path, content)).map_err(no_files)
}

fn no_files(error: io::Error) -> DriverError {
    gpu::refusal(COMPILER, Failure::Other, "cannot use a temporary folder", error.to_string())
}
