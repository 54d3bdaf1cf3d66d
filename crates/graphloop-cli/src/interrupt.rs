//! Turns Ctrl-C into a cancel of the running launch, and then into an error.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::{Result, anyhow};
use graphloop::{Cancel, Error, LaunchOptions};

/// What a shell reports for a process that SIGINT ended.
pub const EXIT_CODE: i32 = 130;

fn current() -> MutexGuard<'static, Cancel> {
    static CURRENT: OnceLock<Mutex<Cancel>> = OnceLock::new();
    CURRENT.get_or_init(Mutex::default).lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts listening, and forgets a Ctrl-C that ended an earlier command in this process.
pub fn listen() -> Result<()> {
    static HANDLER: OnceLock<Result<(), ctrlc::Error>> = OnceLock::new();
    *current() = Cancel::new();
    let on_signal = || {
        let cancel = current();
        // A driver call cannot be cancelled, so the second Ctrl-C does not wait for it.
        if cancel.is_cancelled() {
            std::process::exit(EXIT_CODE);
        }
        cancel.cancel();
    };
    let handler = HANDLER.get_or_init(|| ctrlc::set_handler(on_signal));
    handler.as_ref().copied().map_err(|error| anyhow!("cannot handle Ctrl-C: {error}"))
}

/// Options for a launch that Ctrl-C cancels.
pub fn launch_options() -> LaunchOptions {
    LaunchOptions::new().cancel(&current())
}

/// Fails once Ctrl-C has been pressed.
pub fn check() -> graphloop::Result<()> {
    if current().is_cancelled() { Err(Error::other("interrupted")) } else { Ok(()) }
}
