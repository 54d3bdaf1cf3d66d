//! What users write without graphloop: graphs made by direct driver calls.

mod conditional;
mod cuda;
mod portable;

use anyhow::{Result, bail};
use graphloop::{Backend, Device, Module, Source, Stream};

use crate::work::{Call, Step};
pub use portable::HostDecided;

const STEERING_PTX: &str = include_str!("../../kernels/steering.ptx");

/// Runs some steps to completion.
pub type Runner<'a> = Box<dyn Fn() -> Result<()> + 'a>;

/// Records some steps, updates a graph with them, and runs it to completion.
pub type Rerecorder = Box<dyn FnMut(&[Step]) -> Result<()>>;

/// The best baseline that a device's driver allows.
pub struct Baseline {
    /// The kernels that set conditional handles, where there are such.
    steering: Option<Module>,
}

impl Baseline {
    pub fn new(device: &Device) -> Result<Self> {
        let has_nodes = device.backend() == Backend::Cuda && device.features().conditional_nodes;
        let source = Source::new().ptx(STEERING_PTX).guardable(false);
        Ok(Self { steering: has_nodes.then(|| device.load(&source)).transpose()? })
    }

    pub fn has_conditional_nodes(&self) -> bool {
        self.steering.is_some()
    }

    pub fn name(&self) -> &'static str {
        if self.has_conditional_nodes() {
            "hand-written conditional nodes"
        } else {
            "a graph per iteration, with a blocking copy"
        }
    }

    pub fn build<'a>(&'a self, stream: &Stream, steps: &'a [Step]) -> Result<Runner<'a>> {
        Ok(match &self.steering {
            Some(steering) => {
                let executable = conditional::build(stream, steering, steps)?;
                Box::new(move || executable.run())
            }
            None => {
                let pieces = HostDecided::new(stream, steps)?;
                Box::new(move || pieces.run())
            }
        })
    }
}

/// Builds a graph of steps without control flow, to be recorded again and again.
pub fn rerecorder(stream: &Stream, steps: &[Step]) -> Result<Rerecorder> {
    Ok(if stream.device().backend() == Backend::Cuda {
        let executable = cuda::Cuda::on(stream)?.record(steps)?.instantiate()?;
        Box::new(move |steps| executable.rerecord_and_run(steps))
    } else {
        let mut executable = portable::Executable::record(stream, steps)?;
        Box::new(move |steps| executable.rerecord_and_run(steps))
    })
}

fn plain_call(step: &Step) -> Result<&Call> {
    match step {
        Step::Call(call) => Ok(call),
        _ => bail!("a stream capture cannot hold a loop or a branch"),
    }
}
