//! What all cases share: the device, the options, and each module, loaded once.

use std::cell::OnceCell;

use anyhow::Result;
use graphloop::{Backend, Device, Options, Stream, testing};

use crate::args::{Bench, Common};
use crate::baseline::Baseline;
use crate::work::Kernels;

pub struct Rig {
    pub device: Device,
    pub baseline: Baseline,
    pub options: Options,
    pub hint: bool,
    /// Of the device as it is, and of the device without its graph features.
    streams: [Stream; 2],
    /// For each of those, opaque and guardable.
    kernels: [[OnceCell<Kernels>; 2]; 2],
}

impl Rig {
    pub fn new(common: &Common, bench: &Bench) -> Result<Self> {
        let device = common.device()?;
        Ok(Self {
            baseline: Baseline::new(&device)?,
            options: common.options().tuning(!bench.no_tuning),
            hint: !bench.no_hint,
            streams: [device.stream()?, testing::without_graph_features(&device).stream()?],
            kernels: Default::default(),
            device,
        })
    }

    pub fn on_cpu(&self) -> bool {
        self.device.backend() == Backend::Cpu
    }

    pub fn kernels(&self, guardable: bool, portable: bool) -> Result<&Kernels> {
        let cell = &self.kernels[usize::from(portable)][usize::from(guardable)];
        if let Some(kernels) = cell.get() {
            return Ok(kernels);
        }
        let kernels = Kernels::load(&self.streams[usize::from(portable)], guardable)?;
        Ok(cell.get_or_init(|| kernels))
    }
}
