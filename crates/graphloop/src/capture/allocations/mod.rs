//! Gives stream-ordered allocations fixed memory, at the very addresses that the work was given.
//!
//! No body can hold an allocation node, and no graph that has one can be copied. But the driver
//! hands a freed address to a later allocation of the same graph. So allocations are added to the end
//! of a recorded graph until they hold every address that it has used. The graph is then *primed*:
//! launched once, with all its work disabled. That leaves the memory allocated, and from then on the
//! work needs no allocation node. No pointer changes, so it does not matter where one was stored.

mod cover;
mod survey;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use graphloop_driver::{Address, Failure, RawExec, RawGraph, RawStream};

use crate::device::Owned;
use crate::program::{FixedMemory, Temporaries, straddles};
use crate::{Device, Error, Result};
use cover::{Addresses, Tail};
use survey::Survey;

const REMEDY: &str = "Free it in the body that allocated it, or allocate before recording. To carry \
    a value from pass to pass, or out of a body, write it in place.";
const IN_ONE_SEGMENT: &str =
    "Allocate and free between the same two control calls, or allocate before recording.";

/// What fixed memory is wanted for. The driver lets graphs share the memory of allocation nodes,
/// and fixed memory is one graph's own, so all of it together may take only a share of the device's.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// The nodes are to be part of another graph.
    Copying,
    /// They are a whole program, which runs well enough as it was recorded.
    Tuning,
}

impl Purpose {
    fn share(self) -> u64 {
        match self {
            Self::Copying => 4,
            Self::Tuning => 64,
        }
    }
}

/// A value, or the reason why a graph must go on allocating for itself.
type Verdict<T> = std::result::Result<T, String>;

/// The stream-ordered allocations of one recording.
pub(super) struct Fixer {
    device: Device,
    stream: Option<Owned<RawStream>>,
    /// The segments that have left an allocation to a later one, in the order of time.
    lenders: Vec<Primer>,
    /// The allocations that have yet to be freed.
    open: Vec<Loan>,
}

/// An allocation that outlives its segment.
#[derive(Clone)]
struct Loan {
    block: Range<Address>,
    lender: usize,
    /// How many bodies are around it.
    depth: usize,
}

/// A recorded graph with its work disabled.
struct Primer {
    exec: Owned<RawExec>,
    /// What a launch leaves allocated.
    leaves: Vec<Range<Address>>,
    /// What it frees of earlier segments.
    frees: Vec<Loan>,
    memory: Arc<FixedMemory>,
}

impl Primer {
    fn new(
        device: &Device,
        graph: RawGraph,
        survey: &Survey,
        purpose: Purpose,
    ) -> Result<Verdict<Self>> {
        if let Some(why) = survey.obstacle {
            return Ok(Err(why.into()));
        }
        let (driver, mut wanted) = (device.driver(), Addresses::of(&survey.blocks));
        let bytes = wanted.bytes().next_multiple_of(survey.chunk);
        let (held, share) = (device.shared().fixed_bytes.load(Relaxed), purpose.share());
        if held + bytes > (held + driver.memory_available()?) / share {
            let mib = (held + bytes).div_ceil(1 << 20);
            return Ok(Err(format!(
                "fixed memory would come to {mib} MiB, over 1/{share} of what is available"
            )));
        }

        survey.outliving.iter().for_each(|block| wanted.remove(block));
        let mut tail = Tail { driver: &**driver, graph, after: survey.sinks.clone() };
        let added = tail.cover(wanted, 2 * survey.chunk)?;
        let is_whole = |added: &Vec<_>| survey.blocks.iter().all(|it| !straddles(it, added));
        let Some(added) = added.clone().filter(|it| !survey.outliving.is_empty() || is_whole(it))
        else {
            tail.free(&added.unwrap_or_default())?;
            return Ok(Err("the driver did not hand out its addresses again".into()));
        };

        let instantiate = || Ok(Owned::new(device, driver.instantiate(graph)?).taking(1));
        let exec = device.with_places(1, instantiate)?;
        match survey.work.iter().try_for_each(|&node| driver.exec_disable_node(exec.raw(), node)) {
            Err(error) if error.failure == Failure::NotSupported => {
                // The graph may have only one executable.
                exec.release_now();
                tail.free(&added)?;
                return Ok(Err(format!(
                    "the driver cannot disable a node of its segment: {error}"
                )));
            }
            disabled => disabled?,
        }
        let (leaves, memory) =
            ([added, survey.outliving.clone()].concat(), FixedMemory::new(device, bytes));
        Ok(Ok(Self { exec, leaves, frees: Vec::new(), memory }))
    }
}

impl Fixer {
    pub fn new(device: &Device) -> Self {
        Self { device: device.clone(), stream: None, lenders: Vec::new(), open: Vec::new() }
    }

    /// Deals with a segment that has just ended, and gives the blocks that it allocates.
    pub fn fix(
        &mut self,
        graph: RawGraph,
        depth: usize,
        purpose: Purpose,
    ) -> Result<(Temporaries, Vec<Range<Address>>)> {
        let device = self.device.clone();
        let driver = device.driver();
        if driver.graph_memory().is_none() || !driver.graph_allocates(graph)? {
            return Ok(Default::default());
        }
        device.relaxed(|| {
            let survey = Survey::of(&**driver, graph)?;
            let is_closed = survey.outliving.is_empty() && survey.inherited.is_empty();
            let outcome = match purpose {
                Purpose::Tuning if !is_closed => Err("it outlives a launch".into()),
                _ => self.prime(graph, &survey, depth, purpose)?,
            };
            let temporaries = match outcome {
                Ok(memory) => Temporaries::Fixed(memory),
                Err(why) if is_closed || purpose == Purpose::Tuning => Temporaries::Unfixed(why),
                Err(why) => {
                    let cause = "a stream-ordered allocation lasts across a control call, and \
                                 can have no fixed memory";
                    let cause = format!("{cause}, since {why}");
                    return Err(Error::capture(cause).remedy(IN_ONE_SEGMENT));
                }
            };
            Ok((temporaries, survey.blocks))
        })
    }

    /// A body may run any number of times, so it must free all that it allocates.
    pub fn require_freed(&self, depth: usize) -> Result<()> {
        let Some(Loan { block, .. }) = self.open.iter().find(|loan| loan.depth >= depth) else {
            return Ok(());
        };
        let (bytes, place) = (block.end - block.start, if depth == 0 { "capture" } else { "body" });
        let cause =
            format!("a stream-ordered allocation of {bytes} bytes is not freed in its {place}");
        Err(Error::capture(cause).remedy(REMEDY))
    }

    /// Ends the recording. What a failed one left open is freed now, before its user can try to.
    pub fn close(&mut self) {
        let device = self.device.clone();
        for loan in std::mem::take(&mut self.open) {
            let start = loan.block.start;
            device.note_background(device.relaxed(|| self.free(loan.lender, |at| at == start)));
        }
        (self.lenders, self.stream) = Default::default();
    }

    fn prime(
        &mut self,
        graph: RawGraph,
        survey: &Survey,
        depth: usize,
        purpose: Purpose,
    ) -> Result<Verdict<Arc<FixedMemory>>> {
        let frees = survey.inherited.iter().map(|&address| self.loan(address, depth));
        let frees = frees.collect::<Result<_>>()?;
        let memory = if survey.blocks.is_empty() && !survey.is_opaque {
            FixedMemory::new(&self.device, 0)
        } else {
            let primer = match Primer::new(&self.device, graph, survey, purpose)? {
                Ok(primer) => Primer { frees, ..primer },
                Err(why) => return Ok(Err(why)),
            };
            let (memory, lender) = (primer.memory.clone(), self.lenders.len());
            self.lenders.push(primer);
            self.launch(lender)?;
            if survey.outliving.is_empty() {
                self.lenders.remove(lender).exec.release_now();
            }
            let lent = survey.outliving.iter().cloned();
            self.open.extend(lent.map(|block| Loan { block, lender, depth }));
            memory
        };
        self.open.retain(|loan| !survey.inherited.contains(&loan.block.start));
        Ok(Ok(memory))
    }

    fn loan(&self, address: Address, depth: usize) -> Result<Loan> {
        let found =
            self.open.iter().find(|loan| loan.block.start == address && loan.depth == depth);
        let cause = "a stream-ordered free is of memory that its own body did not allocate";
        found.cloned().ok_or_else(|| Error::capture(cause).remedy(REMEDY))
    }

    /// Launches a primer. That frees what earlier segments lent it, so those are primed again.
    fn launch(&mut self, primer: usize) -> Result<()> {
        let stream = match &self.stream {
            Some(stream) => stream.raw(),
            None => self.stream.insert(self.device.new_stream()?).raw(),
        };
        let (driver, mut due) = (self.device.driver(), BTreeSet::from([primer]));
        while let Some(latest) = due.pop_last() {
            self.free(latest, |_| true)?;
            let Primer { exec, leaves, frees, memory } = &self.lenders[latest];
            driver.exec_launch(exec.raw(), stream)?;
            memory.live.lock().clone_from(leaves);
            for Loan { block, lender, .. } in frees {
                self.lenders[*lender].memory.live.lock().retain(|live| live != block);
                due.insert(*lender);
            }
            driver.stream_synchronize(stream)?;
        }
        Ok(())
    }

    /// Frees some of what a primer has left allocated.
    fn free(&self, primer: usize, is_due: impl Fn(Address) -> bool) -> Result<()> {
        let (driver, live) = (self.device.driver(), &mut *self.lenders[primer].memory.live.lock());
        let Some(stream) = self.stream.as_ref().map(Owned::raw) else { return Ok(()) };
        let mut due = live.extract_if(.., |block| is_due(block.start));
        due.try_for_each(|block| driver.free_async(stream, block.start))?;
        Ok(driver.stream_synchronize(stream)?)
    }
}
