//! The workloads, each described once as a tree of steps that graphloop and the baselines both run.

pub mod chain;
pub mod jacobi;
mod kernels;
pub mod newton;

use graphloop::internal::cast;
use graphloop::{Arg, Buffer, Condition, Grid, Kernel, Pod, Result, Stream};
use smallvec::SmallVec;

use crate::interrupt;
pub use kernels::Kernels;

/// The block size of every kernel that has more than one thread.
pub const THREADS: u32 = 256;

/// Steps, and the memory that they change, which is all zero when they start.
pub struct Workload {
    pub steps: Vec<Step>,
    state: Vec<Buffer<u32>>,
}

#[derive(Clone)]
pub enum Step {
    Call(Call),
    Loop(Loop),
    If { label: &'static str, test: Test, body: Vec<Step> },
}

#[derive(Clone)]
pub struct Loop {
    pub label: &'static str,
    pub tests_first: bool,
    pub test: Test,
    pub cap: u64,
    /// The usual number of passes in one entry.
    pub hint: u64,
    /// Where the body's last kernel counts the passes of all entries.
    pub passes: Buffer<u32>,
    pub body: Vec<Step>,
}

/// A launch whose arguments match its kernel. Only this module's children make one.
#[derive(Clone)]
pub struct Call {
    kernel: Kernel,
    blocks: u32,
    threads: u32,
    args: Vec<Value>,
    /// Whether it writes the condition that is read next, and so has a form in `steering.cu`.
    decides: bool,
}

#[derive(Clone)]
pub enum Value {
    Buffer(Buffer<u8>, u64),
    Word(u32),
    Size(u64),
    Guard([u64; 2]),
}

/// What a loop or a branch decides on.
#[derive(Clone)]
pub enum Test {
    Flag(Buffer<u32>),
    Above(Buffer<f32>, f32),
}

impl Workload {
    /// Zeroes the state, and waits for that.
    pub fn reset(&self, stream: &Stream) -> Result<()> {
        self.state.iter().try_for_each(|buffer| stream.fill(buffer, 0))?;
        stream.synchronize()
    }

    /// The bits of the state.
    pub fn snapshot(&self, stream: &Stream) -> Result<Vec<Vec<u32>>> {
        self.state.iter().map(|buffer| stream.read(buffer)).collect()
    }

    /// The passes that each loop's own kernels counted, in the order of a report.
    pub fn passes(&self, stream: &Stream) -> Result<Vec<u64>> {
        let count = |repeat: &Loop| Ok(stream.read(&repeat.passes)?[0].into());
        loops(&self.steps).into_iter().map(count).collect()
    }
}

fn loops(steps: &[Step]) -> Vec<&Loop> {
    let within = |step| match step {
        &Step::Call(_) => Vec::new(),
        Step::Loop(repeat) => [vec![repeat], loops(&repeat.body)].concat(),
        Step::If { body, .. } => loops(body),
    };
    steps.iter().flat_map(within).collect()
}

/// Hands steps to graphloop, which records them during a capture and otherwise runs them.
/// With `hint`, it is told each loop's usual trip count.
pub fn enqueue(stream: &Stream, steps: &[Step], hint: bool) -> Result<()> {
    steps.iter().try_for_each(|step| match step {
        Step::Call(call) => {
            let args: SmallVec<[&dyn Arg; 8]> = call.args.iter().map(Value::as_arg).collect();
            // SAFETY: a call's arguments match its kernel, and a workload has one stream.
            unsafe { stream.launch(&call.kernel, Grid::new(call.blocks, call.threads), &args) }
        }
        Step::If { label, test, body } => {
            stream.if_then(label, test.condition(), |stream| enqueue(stream, body, hint))
        }
        Step::Loop(repeat) => {
            let mut limits = graphloop::Loop::capped(repeat.cap);
            if hint {
                limits = limits.expect(repeat.hint);
            }
            let body = |stream: &Stream| {
                interrupt::check()?;
                enqueue(stream, &repeat.body, hint)
            };
            let run = if repeat.tests_first { Stream::while_loop } else { Stream::do_while };
            run(stream, repeat.label, repeat.test.condition(), limits, body).map(drop)
        }
    })
}

impl Step {
    /// The call that this is, if it writes the condition that is read next.
    pub fn decider(&self) -> Option<&Call> {
        match self {
            Self::Call(call) if call.decides => Some(call),
            _ => None,
        }
    }
}

impl Call {
    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// Its blocks, and the threads of each.
    pub fn grid(&self) -> (u32, u32) {
        (self.blocks, self.threads)
    }

    pub fn args(&self) -> &[Value] {
        &self.args
    }
}

impl Value {
    fn as_arg(&self) -> &dyn Arg {
        match self {
            Self::Buffer(buffer, _) => buffer,
            Self::Word(word) => word,
            Self::Size(size) => size,
            Self::Guard(guard) => guard,
        }
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Buffer(_, long) | Self::Size(long) => bytemuck::bytes_of(long),
            Self::Word(word) => bytemuck::bytes_of(word),
            Self::Guard(guard) => bytemuck::bytes_of(guard),
        }
    }
}

impl<T: Pod> From<&Buffer<T>> for Value {
    fn from(buffer: &Buffer<T>) -> Self {
        Self::Buffer(cast(buffer), buffer.address())
    }
}

impl From<u32> for Value {
    fn from(word: u32) -> Self {
        Self::Word(word)
    }
}

impl From<f32> for Value {
    fn from(number: f32) -> Self {
        Self::Word(number.to_bits())
    }
}

impl Test {
    fn condition(&self) -> Condition {
        match self {
            Self::Flag(flag) => flag.into(),
            Self::Above(value, bound) => value.greater(*bound),
        }
    }

    /// Where its four bytes are.
    pub fn address(&self) -> u64 {
        match self {
            Self::Flag(flag) => flag.address(),
            Self::Above(value, _) => value.address(),
        }
    }

    pub fn holds_for(&self, bits: u32) -> bool {
        match self {
            Self::Flag(_) => bits != 0,
            Self::Above(_, bound) => f32::from_bits(bits) > *bound,
        }
    }
}
