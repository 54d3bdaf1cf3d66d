//! Loads shared libraries and finds their symbols.

use std::ffi::OsString;

use libloading::Library;

use super::refusal;
use crate::{Failure, Result};

/// Loads the library that `variable` names, or else the first of `names` that loads. It is never
/// unloaded, since its threads and exit handlers outlive any use of it.
pub(crate) fn load_library(variable: &str, names: &[String]) -> Result<&'static Library> {
    let candidates = match std::env::var_os(variable).filter(|path| !path.is_empty()) {
        Some(path) => vec![path],
        None => names.iter().map(OsString::from).collect(),
    };
    let mut first = None;
    for candidate in candidates {
        // SAFETY: the library is the vendor's driver, or one that the user chose to stand for it.
        match unsafe { Library::new(&candidate) } {
            Ok(library) => return Ok(Box::leak(Box::new(library))),
            Err(error) => first = first.or(Some(error.to_string())),
        }
    }
    let detail = format!("{}; {variable} sets the path", first.unwrap_or_default());
    Err(refusal("dlopen", Failure::NoDriver, "cannot load the library", detail))
}

/// The address of a library's symbol.
pub(crate) fn symbol(library: &Library, name: &str) -> Option<usize> {
    // SAFETY: the address is only returned, as an integer.
    let address = unsafe { library.get::<usize>(name.as_bytes()) };
    address.ok().map(|address| *address).filter(|&address| address != 0)
}
