//! The benchmark's result, as JSON and as a table.

use std::fmt;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::output::{self, Machine};

pub const CPU_CAVEAT: &str =
    "This ran scaled down on the cpu backend, and measures nothing about GPUs.";

#[derive(Serialize, Deserialize)]
pub struct Results {
    #[serde(flatten)]
    pub machine: Machine,
    pub baseline: String,
    pub rows: Vec<Row>,
    /// The sweep's cell with the least speedup.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worst: Option<Row>,
    /// Cases that cannot have the lowering that was asked for.
    #[serde(default)]
    pub skipped: Vec<Left>,
    #[serde(default)]
    pub failed: Vec<Left>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Row {
    pub case: String,
    pub lowering: String,
    pub baseline_us: f64,
    pub graphloop_us: f64,
    pub speedup: f64,
    pub identical: bool,
    /// The passes of each loop in one run.
    #[serde(default)]
    pub iterations: Vec<u64>,
    /// The runs that each median is of.
    #[serde(default)]
    pub runs: usize,
    /// What tuning found.
    pub tuning: Option<String>,
}

/// A case that has no row.
#[derive(Serialize, Deserialize)]
pub struct Left {
    pub case: String,
    pub reason: String,
}

impl Results {
    pub fn new(machine: Machine, baseline: &str) -> Self {
        let (rows, skipped, failed) = Default::default();
        Self { machine, baseline: baseline.into(), rows, worst: None, skipped, failed }
    }

    /// Fails unless every case that could run did, and matched its baseline.
    pub fn verdict(&self) -> Result<()> {
        let failed = self.failed.iter().map(|left| format!("{}: {}", left.case, left.reason));
        let different = self.rows.iter().filter(|row| !row.identical).map(|row| {
            format!("{}: the bits or the iteration counts differ from the baseline's", row.case)
        });
        let problems: Vec<_> = failed.chain(different).collect();
        ensure!(problems.is_empty(), "{}", problems.join("\n"));
        Ok(())
    }
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let titles = ["case", ">baseline µs", ">graphloop µs", ">speedup", "identical", "lowering"];
        let rows = self.rows.iter().map(|row| {
            [
                row.case.clone(),
                format!("{:.1}", row.baseline_us),
                format!("{:.1}", row.graphloop_us),
                format!("{:.2}", row.speedup),
                if row.identical { "yes" } else { "NO" }.into(),
                row.lowering.clone(),
            ]
        });
        writeln!(f, "{}\nBaseline: {}\n", self.machine, self.baseline)?;
        writeln!(f, "{}", output::table(titles, rows))?;
        if let Some(worst) = &self.worst {
            writeln!(
                f,
                "Worst cell: {}, at {:.2} ({})",
                worst.case, worst.speedup, worst.lowering
            )?;
        }
        for Left { case, reason } in &self.skipped {
            writeln!(f, "Skipped {case}: {reason}")?;
        }
        if self.machine.is_cpu() {
            writeln!(f, "{CPU_CAVEAT}")?;
        }
        Ok(())
    }
}
