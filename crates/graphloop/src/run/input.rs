//! What every plan for a program is made from. It never changes, so any thread can build from it.

use std::sync::Arc;

use crate::device::Ring;
use crate::emit::{ControlMemory, Emitter, Executable};
use crate::footprint::examine;
use crate::options::Dataflow;
use crate::plan::costs::SMALL_WAVES;
use crate::plan::{Choices, Learnt, Planner, Refusal};
use crate::program::{Outline, Program};
use crate::schedule::{self, Field, Schedule};
use crate::trace::stage;
use crate::{Device, Kernel, Lowering, Options, Result};

/// The driver names one refused node at a time. After this many, every construct goes to the host.
const MOST_REFUSALS: usize = 4;

#[derive(Clone)]
pub(super) struct PlanInput {
    pub device: Device,
    pub options: Options,
    pub program: Arc<Program>,
    pub outline: Arc<Outline>,
    /// `None` until it is part of an instance, and for a program without loops and branches.
    pub memory: Option<Arc<ControlMemory>>,
    pub embedded: bool,
    pub refusals: Vec<Refusal>,
}

impl PlanInput {
    pub fn new(device: &Device, options: &Options, program: Program) -> Self {
        let outline = Arc::new(Outline::new(program.items(), options.profiling));
        let (device, options, program) = (device.clone(), options.clone(), Arc::new(program));
        Self {
            device,
            options,
            program,
            outline,
            memory: None,
            embedded: false,
            refusals: Vec::new(),
        }
    }

    pub fn ring(&self) -> Option<&Arc<Ring>> {
        self.memory.as_ref().map(|memory| &memory.ring)
    }

    pub fn planner(&self) -> Planner<'_> {
        let planner = Planner::new(&self.outline, self.device.can(), &self.options);
        Planner { embedded: self.embedded, refusals: &self.refusals, ..planner }
    }

    /// The same with the twins that there are by now, and if `footprints` with those.
    pub fn examined(&self, footprints: bool) -> Result<Self> {
        let program = Arc::new(examine(&self.device, &self.program, footprints)?);
        let outline = Arc::new(Outline::new(program.items(), self.options.profiling));
        Ok(Self { program, outline, ..self.clone() })
    }

    /// Adopted kernels that a plan could do more with, once they have their twins.
    pub fn unmade_twins(&self) -> Vec<Kernel> {
        let early_launch = self.device.can().early_launch;
        self.program.unmade_twins(|work| early_launch && work.waves <= SMALL_WAVES)
    }

    /// The plan before any launch. Twins are made for it only if there is none without them.
    pub fn first_plan(&mut self) -> Result<Choices> {
        let footprints = self.options.dataflow == Dataflow::Always;
        if footprints {
            *self = self.examined(true)?;
        }
        self.planner().first().or_else(|error| {
            let unmade = self.unmade_twins();
            if unmade.is_empty()
                || !matches!(self.options.lowering, Lowering::Auto | Lowering::Guarded)
            {
                return Err(error);
            }
            self.device.make_twins(&unmade)?;
            *self = self.examined(footprints)?;
            self.planner().first()
        })
    }

    /// Builds a plan. A construct with a node that the driver turns out to refuse gets another.
    pub fn build_first(&mut self, mut choices: Choices) -> Result<Executable> {
        loop {
            let (_stage, mut refusal) = (stage!("build"), None);
            let schedule = self.within_reserve(self.schedule(choices)?)?;
            let built = Executable::new(&self.emitter(), schedule, &mut refusal);
            let is_last_try = self.refusals.iter().any(|refusal| refusal.site.is_none());
            let Some(mut refusal) = refusal.filter(|_| !is_last_try) else { return built };
            refusal.site.take_if(|_| self.refusals.len() >= MOST_REFUSALS);
            self.refusals.push(refusal);
            choices = self.planner().first()?;
        }
    }

    /// `schedule`; or under `auto` one without conditional nodes, if the driver could not take it
    /// without waiting for a long launch. Tuning may find room for them later.
    fn within_reserve(&self, schedule: Schedule) -> Result<Schedule> {
        let is_free = self.options.lowering == Lowering::Auto && !self.options.device_only;
        if !is_free
            || self.outline.sites.is_empty()
            || self.device.can_spare(Executable::streams(&schedule, &self.outline))?
        {
            return Ok(schedule);
        }
        let why = "the driver has no room for conditional nodes while another launch runs".into();
        let planner = Planner { refusals: &[Refusal { site: None, why }], ..self.planner() };
        Schedule::new(&self.program.body, &planner, planner.first()?)
    }

    pub fn allocate(&mut self) -> Result<()> {
        self.memory = ControlMemory::new(&self.device, &self.outline)?.map(Arc::new);
        Ok(())
    }

    pub fn schedule(&self, choices: Choices) -> Result<Schedule> {
        Schedule::new(&self.program.body, &self.planner(), choices)
    }

    pub fn rivals(&self, current: &Schedule, learnt: &Learnt) -> Result<Field> {
        schedule::rivals(&self.program.body, &self.planner(), current, learnt)
    }

    pub fn emitter(&self) -> Emitter<'_> {
        Emitter { device: &self.device, outline: &self.outline, memory: self.memory.as_deref() }
    }

    pub fn build(&self, schedule: Schedule) -> Result<Executable> {
        let _stage = stage!("build");
        Executable::new(&self.emitter(), schedule, &mut None)
    }
}
