//! `graphloop bench`: graphloop against hand-written graphs over the same kernels.

mod cases;
mod chart;
mod race;
mod results;
mod rig;
mod scaling;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use graphloop::{ErrorKind, Lowering};

use crate::args::{Bench, Common};
use crate::interrupt;
use crate::output::{self, Machine};
pub use cases::CASES;
use results::{Left, Results};
use rig::Rig;

/// About how long the timed runs of one case take together, and of one cell of the sweep.
const CASE_US: f64 = 250e3;
const CELL_US: f64 = 20e3;

pub fn run(common: &Common, bench: &Bench) -> Result<()> {
    let results = match &bench.from {
        Some(path) => read(path).with_context(|| format!("cannot read {}", path.display()))?,
        None if bench.scaling => {
            return output::print(&scaling::measure(&Rig::new(common, bench)?)?, common.json);
        }
        None => measure(common, bench)?,
    };
    output::print(&results, common.json)?;
    results.verdict()?;
    if let Some(path) = &bench.chart {
        fs::write(path, chart::draw(&results)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

fn read(path: &Path) -> Result<Results> {
    let file = std::io::BufReader::new(fs::File::open(path)?);
    let results: Results =
        serde_json::from_reader(file).context("it is not a result of `bench --json`")?;
    ensure!(!results.rows.is_empty(), "it has no rows");
    Ok(results)
}

fn measure(common: &Common, bench: &Bench) -> Result<Results> {
    let rig = Rig::new(common, bench)?;
    let (cases, budget_us) =
        if bench.sweep { (cases::sweep(), CELL_US) } else { (cases::named(&bench.cases), CASE_US) };
    let mut results = Results::new(Machine::of(&rig.device), rig.baseline.name());
    let may_skip = bench.cases.is_empty() && common.lowering != Lowering::Auto;
    let progress = output::progress(cases.len())?;
    for (name, case) in cases {
        progress.set_message(name.clone());
        let row = race::run(&rig, &name, case, budget_us);
        interrupt::check()?;
        match row {
            Ok(row) => results.rows.push(row),
            Err(error) => {
                let kind = error.downcast_ref().map(graphloop::Error::kind);
                let skipped = may_skip && kind == Some(ErrorKind::Unsupported);
                let list = if skipped { &mut results.skipped } else { &mut results.failed };
                list.push(Left { case: name, reason: output::describe(&error) });
            }
        }
        progress.inc(1);
    }
    if bench.sweep {
        let worst = results.rows.iter().min_by(|a, b| a.speedup.total_cmp(&b.speedup));
        results.worst = worst.cloned();
    }
    Ok(results)
}
