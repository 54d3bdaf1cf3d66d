//! One program, planned and built; and the update that replaces its program in place.

use std::sync::Arc;

use graphloop_driver::UpdateOutcome;

use super::tune::Tuner;
use crate::build::{Blueprint, ControlMemory, Executable, Layout};
use crate::plan::{Choices, Planner};
use crate::program::{Body, Outline, Program, standalone};
use crate::trace::stage;
use crate::{Device, Options, Result};

/// What every plan for a program is made from.
pub(super) struct Basis {
    pub device: Device,
    pub options: Options,
    pub program: Arc<Program>,
    pub outline: Arc<Outline>,
    pub memory: Option<Arc<ControlMemory>>,
}

pub(super) struct Instance {
    pub current: Executable,
    pub tuner: Tuner,
    pub basis: Basis,
    /// The plan before any tuning. A recording that gives the same one can keep the tuned plan.
    untuned: Choices,
    /// Launches so far.
    pub launches: u64,
    /// The first launch since the control memory was last reset; `None` if it must be reset.
    pub clean_since: Option<u64>,
    /// Whether an update stopped part-way, which leaves a mix that must not run.
    pub torn: bool,
}

impl Basis {
    pub fn new(device: &Device, options: &Options, program: Program) -> Self {
        let outline = Arc::new(Outline::new(program.items(), options.profiling));
        Self {
            device: device.clone(),
            options: options.clone(),
            program: Arc::new(program),
            outline,
            memory: None,
        }
    }

    pub fn planner(&self) -> Planner<'_> {
        Planner {
            outline: &self.outline,
            can: self.device.can(),
            options: &self.options,
            embedded: false,
        }
    }

    pub fn build(&self, choices: Choices) -> Result<Executable> {
        let _stage = stage!("build");
        let blueprint = self.draw(&choices, self.memory.as_deref())?;
        Executable::new(&self.device, blueprint, choices, self.program.items(), &self.outline)
    }

    fn draw(&self, choices: &Choices, memory: Option<&ControlMemory>) -> Result<Blueprint> {
        match &self.program.body {
            Body::Plain(recorded) => Ok(Blueprint::plain(recorded)),
            Body::Tree(items) => {
                Layout { device: &self.device, outline: &self.outline, memory, embedded: false }
                    .lower(items, choices)
            }
        }
    }
}

impl Instance {
    pub fn new(mut basis: Basis, untuned: Choices) -> Result<Self> {
        basis.memory = ControlMemory::new(&basis.device, &basis.outline)?.map(Arc::new);
        let (current, tuner) = (basis.build(untuned.clone())?, Tuner::new(&basis));
        Ok(Self { current, tuner, basis, untuned, launches: 0, clean_since: None, torn: false })
    }

    /// Takes over the work of `new`, which is left with the old program; or says why it cannot.
    pub fn update(&mut self, new: &mut Basis, untuned: &Choices) -> Result<Option<String>> {
        let refuse = |why: &str| Ok(Some(why.into()));
        let old = &self.basis;
        if self.torn {
            return refuse("the last update failed part-way");
        } else if !old.device.can().update {
            return refuse("this driver's update can keep stale arguments");
        } else if !old.outline.matches(&new.outline) {
            return refuse("the loops and branches changed");
        } else if standalone(old.program.items()).or(standalone(new.program.items())).is_some() {
            return refuse("a segment runs as a graph of its own");
        }
        let outcome = if let (Body::Plain(_), Body::Plain(recorded)) =
            (&old.program.body, &new.program.body)
        {
            self.torn = true;
            old.device.driver().exec_update(self.current.exec(0), recorded.graph.raw())?
        } else {
            let kept = new.planner().keep(&self.current.choices);
            let Some(choices) = kept.filter(|_| untuned.same_shapes(&self.untuned)) else {
                return refuse("the new work needs another plan");
            };
            let blueprint = new.draw(&choices, old.memory.as_deref())?;
            if !self.current.fits(&blueprint) {
                return refuse("the nodes changed in number, kind or order");
            }
            self.torn = true;
            let outcome = self.current.update(&old.device, &blueprint)?;
            if outcome == UpdateOutcome::Updated {
                self.current.choices = choices;
            }
            outcome
        };
        if let UpdateOutcome::Refused(why) = outcome {
            return refuse(&format!("the driver refused the update: {why}"));
        }
        self.torn = false;
        std::mem::swap(&mut self.basis.program, &mut new.program);
        std::mem::swap(&mut self.basis.outline, &mut new.outline);
        Ok(None)
    }
}
