//! What a user can ask of a capture and of a loop.

use std::fmt;
use std::str::FromStr;

use crate::device::by_name;
use crate::{Buffer, Device, Error};

/// The form in which a loop or a branch runs. All give the same bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Lowering {
    /// The fastest of the others, construct by construct.
    #[default]
    Auto,
    /// One conditional node and a control kernel. Needs CUDA 12.4.
    Native,
    /// The body is unrolled, and its kernels leave at once when they are not wanted. Needs
    /// guardable kernels.
    Guarded,
    /// The body is unrolled, and a control kernel disables the nodes that are not wanted. Needs
    /// CUDA 12.4.
    Switched,
    /// The host polls pinned memory and launches the next piece. Runs anywhere, but a launch
    /// returns only once the last decision is made.
    Host,
}

impl Lowering {
    /// Every lowering, `Auto` first.
    pub const ALL: &[Self] = &[Self::Auto, Self::Native, Self::Guarded, Self::Switched, Self::Host];

    /// Its name: `auto`, `native`, `guarded`, `switched` or `host`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Native => "native",
            Self::Guarded => "guarded",
            Self::Switched => "switched",
            Self::Host => "host",
        }
    }
}

impl fmt::Display for Lowering {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Lowering {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        by_name("lowering", name, Self::ALL, Self::name)
    }
}

impl Device {
    /// Whether the driver has what a lowering needs. A body may still rule it out.
    pub fn allows(&self, lowering: Lowering) -> bool {
        let can = self.can();
        match lowering {
            Lowering::Native => can.conditional_nodes,
            Lowering::Switched => can.conditional_nodes && can.switchable_nodes,
            Lowering::Auto | Lowering::Guarded | Lowering::Host => true,
        }
    }
}

/// How a capture becomes a graph.
///
/// ```
/// # let stream = graphloop::Device::auto().stream()?;
/// use graphloop::{Lowering, Options};
///
/// let (flag, x) = (stream.upload(&[1u8])?, stream.zeros::<f32>(1)?);
/// let options = Options::new().lowering(Lowering::Host);
/// let graph = stream.capture_with(&options, |s| s.if_then("", &flag, |s| s.fill(&x, 1.5)))?;
/// assert_eq!(graph.explain().entries[0].lowering, Lowering::Host);
/// # Ok::<(), graphloop::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Options {
    pub(crate) lowering: Lowering,
    pub(crate) device_only: bool,
    pub(crate) warm_up: bool,
    pub(crate) tuning: bool,
    pub(crate) profiling: bool,
    pub(crate) dataflow: Dataflow,
    pub(crate) check: bool,
}

/// When independent nodes run side by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dataflow {
    Never,
    /// If tuning finds that it is faster.
    IfFaster,
    /// From the first launch, under any lowering. Only tests ask for this.
    Always,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            lowering: Lowering::Auto,
            device_only: false,
            warm_up: false,
            tuning: true,
            profiling: false,
            dataflow: Dataflow::IfFaster,
            check: true,
        }
    }
}

impl Options {
    pub(crate) fn may_tune(&self) -> bool {
        self.tuning && self.lowering == Lowering::Auto
    }

    /// The defaults: `auto`, with tuning and the check.
    pub fn new() -> Self {
        Self::default()
    }

    /// Asks for one lowering. A construct that cannot have it is an error, except that a loop
    /// around another loop is never unrolled, and so stays `native` under `guarded` and `switched`.
    #[must_use]
    pub fn lowering(self, lowering: Lowering) -> Self {
        Self { lowering, ..self }
    }

    /// Makes it an error if the host would have to decide anything during a launch.
    #[must_use]
    pub fn device_only(self, device_only: bool) -> Self {
        Self { device_only, ..self }
    }

    /// Runs the closure once before recording it, as [`Stream::warm_up`](crate::Stream::warm_up)
    /// does. Off by default, since that changes your data.
    #[must_use]
    pub fn warm_up(self, warm_up: bool) -> Self {
        Self { warm_up, ..self }
    }

    /// Whether `auto` tries other plans on the graph's first launches and keeps the fastest. On by
    /// default. Until it has settled, a launch may allocate.
    #[must_use]
    pub fn tuning(self, tuning: bool) -> Self {
        Self { tuning, ..self }
    }

    /// Whether tuning also tries running nodes side by side where their footprints prove that they
    /// cannot meet. On by default. It cannot change a result, as long as each kernel stays inside the
    /// allocations that its arguments lead to, and no other work polls the graph's ordinary writes.
    #[must_use]
    pub fn dataflow(self, dataflow: bool) -> Self {
        Self { dataflow: if dataflow { Dataflow::IfFaster } else { Dataflow::Never }, ..self }
    }

    /// Adds each construct's time to the reports, for two more control kernels an entry.
    #[must_use]
    pub fn profiling(self, profiling: bool) -> Self {
        Self { profiling, ..self }
    }

    /// Calls each loop's body twice, and fails with the first node or argument that differs. That
    /// finds state on the host which a graph would freeze, such as a counter or a swap of two
    /// buffers. On by default. With `false`, each body is called once, and you vouch that every pass
    /// does what that call did.
    #[must_use]
    pub fn check(self, check: bool) -> Self {
        Self { check, ..self }
    }
}

/// The limits of a loop.
///
/// ```
/// # let stream = graphloop::Device::auto().stream()?;
/// use graphloop::{Loop, Stop};
///
/// let going = stream.upload(&[1u8])?;
/// let report = stream.while_loop("", &going, Loop::capped(3), |s| s.fill(&going, 1))?;
/// assert_eq!(report.map(|it| (it.iterations, it.stop)), Some((3, Stop::Cap)));
/// # Ok::<(), graphloop::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Loop {
    pub(crate) cap: Option<u64>,
    pub(crate) expected: Option<u64>,
    pub(crate) counter: Option<Buffer<i64>>,
    /// Passes before and inside the repeated node, where a test or benchmark dictates them.
    pub(crate) stretches: Option<(u32, u32)>,
}

impl Loop {
    /// A loop that makes at most `cap` passes each time that control enters it.
    pub fn capped(cap: u64) -> Self {
        Self { cap: Some(cap), ..Self::unbounded() }
    }

    /// A loop that only its condition or a cancel ends.
    pub fn unbounded() -> Self {
        Self { cap: None, expected: None, counter: None, stretches: None }
    }

    /// Hints at the usual number of passes. It affects speed alone.
    #[must_use]
    pub fn expect(self, passes: u64) -> Self {
        Self { expected: Some(passes), ..self }
    }

    /// Keeps the number of this entry's finished passes in a one-element buffer, so the body reads
    /// 0 in its first pass.
    #[must_use]
    pub fn counter(self, counter: &Buffer<i64>) -> Self {
        Self { counter: Some(counter.clone()), ..self }
    }
}
