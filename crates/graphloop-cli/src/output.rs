//! All that the program prints: results on stdout, and everything else on stderr.

use std::fmt::{self, Display};
use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
use graphloop::Device;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::{Deserialize, Serialize};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::fmt::format::FmtSpan;

use crate::interrupt;

/// Where a result was measured.
#[derive(Serialize, Deserialize)]
pub struct Machine {
    pub backend: String,
    pub device: String,
    #[serde(default)]
    pub driver: String,
}

impl Machine {
    pub fn of(device: &Device) -> Self {
        let (backend, driver) = (device.backend().to_string(), device.driver_version().into());
        Self { backend, device: device.name().into(), driver }
    }

    pub fn is_cpu(&self) -> bool {
        self.backend == graphloop::Backend::Cpu.name()
    }
}

impl Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.device, self.driver)
    }
}

/// Prints a result as text or as JSON, unless Ctrl-C cut it short.
pub fn print(result: &(impl Display + Serialize), json: bool) -> Result<()> {
    interrupt::check()?;
    let text = if json { serde_json::to_string_pretty(result)? } else { result.to_string() };
    let mut stdout = io::stdout().lock();
    match writeln!(stdout, "{}", text.trim_end()).and_then(|()| stdout.flush()) {
        // A reader such as `head` has all that it wants.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the result"),
    }
}

pub fn note(text: &str) {
    // With stderr gone there is nowhere left to report that.
    _ = writeln!(io::stderr(), "{text}");
}

/// An error with its causes. The library's own errors already hold theirs.
pub fn describe(error: &anyhow::Error) -> String {
    let library = error.chain().position(|cause| cause.is::<graphloop::Error>());
    let causes = error.chain().take(library.map_or(usize::MAX, |index| index + 1));
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// Lays out rows under a heading. A title that starts with `>` aligns its column to the right.
pub fn table<const N: usize>(
    titles: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let heading = titles.map(|title| title.trim_start_matches('>').to_owned());
    let rows: Vec<_> = [heading].into_iter().chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).zip(titles).map(|((cell, width), title)| {
            if title.starts_with('>') {
                format!("{cell:>width$}")
            } else {
                format!("{cell:width$}")
            }
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// A bar that shows on a terminal only, and goes away when it is dropped.
pub fn progress(steps: usize) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}")?;
    Ok(ProgressBar::new(steps as u64).with_style(style).with_finish(ProgressFinish::AndClear))
}

/// Prints the library's spans and events if `GRAPHLOOP_LOG` is set.
pub fn start_log() {
    let Some(wanted) = std::env::var_os("GRAPHLOOP_LOG").filter(|value| !value.is_empty()) else {
        return;
    };
    // "1" means "on" here, and not the level that has that number.
    let level = wanted.to_str().filter(|name| *name != "1").and_then(|name| name.parse().ok());
    // This fails only if the process has a subscriber already, which then gets the events.
    _ = tracing_subscriber::fmt()
        .with_max_level(level.unwrap_or(LevelFilter::DEBUG))
        .with_span_events(FmtSpan::CLOSE)
        .log_internal_errors(false)
        .with_writer(io::stderr)
        .try_init();
}
