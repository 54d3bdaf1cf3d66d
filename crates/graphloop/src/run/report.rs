//! What a launch did.

use std::fmt;
use std::time::Duration;

use graphloop_driver::control::{loop_tally, stop};

use crate::ConstructKind;
use crate::program::Outline;

/// Why a loop stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stop {
    /// Its condition no longer held, or it was never reached.
    Condition,
    /// It reached its cap while its condition held.
    Cap,
    /// The launch was cancelled, or timed out.
    Cancelled,
    /// The float that it compares was not a number.
    Nan,
}

impl Stop {
    /// Its name: `condition`, `cap`, `cancelled` or `nan`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Condition => "condition",
            Self::Cap => "cap",
            Self::Cancelled => "cancelled",
            Self::Nan => "nan",
        }
    }
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// What one launch did. It prints as a line for each construct.
///
/// ```
/// # let stream = graphloop::Device::auto().stream()?;
/// use graphloop::{Loop, Stop};
///
/// let error = stream.zeros::<f32>(1)?;
/// let graph = stream.capture(|s| {
///     s.do_while("solve", error.greater(1e-5), Loop::capped(9), |s| s.fill(&error, f32::NAN))?;
///     Ok(())
/// })?;
/// let report = graph.launch(&stream)?.wait()?;
/// assert!(!report.converged());
/// assert_eq!((report.loops[0].iterations, report.loops[0].stop), (1, Stop::Nan));
/// # Ok::<(), graphloop::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// The loops in the order of the source, each before those nested in it.
    pub loops: Vec<LoopReport>,
    /// The branches, in the same order.
    pub branches: Vec<BranchReport>,
}

/// What one loop did, over all its entries.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoopReport {
    /// Its label.
    pub label: String,
    /// How often control reached it.
    pub entries: u64,
    /// The passes of all entries.
    pub iterations: u64,
    /// The worst reason that any entry stopped for: a NaN, then the cap, then a cancel.
    pub stop: Stop,
    /// Whether any entry met a NaN.
    pub nan: bool,
    /// Whether any entry reached the cap.
    pub capped: bool,
    /// Whether any entry was cancelled.
    pub cancelled: bool,
    /// Its time on the device, with [`Options::profiling`](crate::Options::profiling).
    pub time: Option<Duration>,
}

/// What one branch did, over all its entries.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BranchReport {
    /// Its label.
    pub label: String,
    /// `If` or `Switch`.
    pub kind: ConstructKind,
    /// How often each side was taken: then and else, or each case and then the default.
    pub taken: Vec<u64>,
    /// Its time on the device, with [`Options::profiling`](crate::Options::profiling).
    pub time: Option<Duration>,
}

impl LoopReport {
    pub(crate) fn new(
        label: &str,
        entries: u64,
        iterations: u64,
        stops: u64,
        time: Option<Duration>,
    ) -> Self {
        let [nan, capped, cancelled] =
            [stop::NAN, stop::CAP, stop::CANCELLED].map(|bit| stops & bit != 0);
        let stop = match stops {
            _ if nan => Stop::Nan,
            _ if capped => Stop::Cap,
            _ if cancelled => Stop::Cancelled,
            _ => Stop::Condition,
        };
        Self { label: label.into(), entries, iterations, stop, nan, capped, cancelled, time }
    }
}

impl Report {
    pub(super) fn new(outline: &Outline, tallies: &[u64], clock_khz: u64) -> Self {
        let mut report = Self::default();
        for site in &outline.sites {
            let (head, own) = (site.head(), &tallies[site.tally..]);
            let nanoseconds =
                |ticks: u64| u128::from(ticks) * 1_000_000 / u128::from(clock_khz.max(1));
            let time =
                site.clock.map(|clock| Duration::from_nanos(nanoseconds(tallies[clock]) as u64));
            if head.limits().is_some() {
                let [entries, passes, stops] =
                    [loop_tally::ENTRIES, loop_tally::PASSES, loop_tally::STOPS]
                        .map(|index| own[index]);
                report.loops.push(LoopReport::new(&head.label, entries, passes, stops, time));
            } else {
                let (label, taken) = (head.label.to_string(), own[..head.arms()].to_vec());
                report.branches.push(BranchReport { label, kind: head.kind(), taken, time });
            }
        }
        report
    }

    /// Whether every loop ended by its condition, in every entry.
    pub fn converged(&self) -> bool {
        self.loops.iter().all(|report| report.stop == Stop::Condition)
    }
}

fn write_time(f: &mut fmt::Formatter<'_>, time: Option<Duration>) -> fmt::Result {
    time.map_or(Ok(()), |time| write!(f, ", {time:.1?}"))
}

impl fmt::Display for LoopReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label =
            if self.label.is_empty() { String::new() } else { format!(" {:?}", self.label) };
        let plural = if self.iterations == 1 { "" } else { "s" };
        match self.entries {
            0 => return write!(f, "loop{label}: not reached"),
            1 => write!(f, "loop{label}: {} iteration{plural}", self.iterations)?,
            entries => write!(
                f,
                "loop{label}: {} iteration{plural} in {entries} entries",
                self.iterations
            )?,
        }
        write!(f, ", stop: {}", self.stop)?;
        write_time(f, self.time)
    }
}

impl fmt::Display for BranchReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.kind.named(&self.label))?;
        match (self.kind, self.taken.as_slice()) {
            (ConstructKind::If, [then, otherwise]) => write!(f, "then {then}, else {otherwise}")?,
            (_, [cases @ .., default]) => write!(f, "cases {cases:?}, default {default}")?,
            (_, []) => {}
        }
        write_time(f, self.time)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let loops = self.loops.iter().map(ToString::to_string);
        let lines: Vec<_> = loops.chain(self.branches.iter().map(ToString::to_string)).collect();
        f.write_str(&if lines.is_empty() {
            "no loops or branches".into()
        } else {
            lines.join("\n")
        })
    }
}
