//! Gives stream-ordered allocations fixed memory, at the very addresses that the work was given.
//!
//! No body can hold an allocation node, and no graph that has one can be copied. But the driver
//! hands a freed address to a later allocation of the same graph. So allocations are added to the end
//! of a recorded graph until they hold every address that it has used. The graph is then *primed*:
//! launched once, with all its work disabled. That leaves the memory allocated, and from then on the
//! work needs no allocation node. No pointer changes, so it does not matter where one was stored.

mod cover;
mod primer;
mod survey;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use graphloop_driver::{Address, RawGraph, RawStream};

use crate::device::Owned;
use crate::program::{FixedMemory, Temporaries};
use crate::{Device, Error, Result};
use primer::{Primer, Verdict};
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
    /// The recording has failed. What its user still holds must be memory that can be freed.
    Failure,
}

impl Purpose {
    fn share(self) -> u64 {
        match self {
            Self::Copying | Self::Failure => 4,
            Self::Tuning => 64,
        }
    }
}

/// The stream-ordered allocations of one recording.
pub(super) struct Fixer {
    device: Device,
    /// For the primers' launches.
    stream: Option<Owned<RawStream>>,
    /// For their uploads.
    side: Option<Owned<RawStream>>,
    /// The segments that have left an allocation to a later one, in the order of time.
    lenders: Vec<Primer>,
    /// The allocations that have yet to be freed.
    open: Vec<Loan>,
    has_lost_track: bool,
}

/// An allocation that outlives its segment.
#[derive(Clone)]
struct Loan {
    block: Range<Address>,
    lender: usize,
    /// How many bodies are around it.
    depth: usize,
}

impl Fixer {
    pub fn new(device: &Device) -> Self {
        let (stream, side, lenders, open, has_lost_track) = Default::default();
        Self { device: device.clone(), stream, side, lenders, open, has_lost_track }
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
                Purpose::Tuning if !is_closed => Ok(Err("it outlives a launch".into())),
                _ => self.prime(graph, &survey, depth, purpose),
            };
            // Also after a failure, since the user has let go of them.
            self.open.retain(|loan| !survey.inherited.contains(&loan.block.start));
            let temporaries = match outcome? {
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

    /// Notes that a segment has failed before its frees could be read.
    pub fn lose_track(&mut self) {
        self.has_lost_track = true;
    }

    /// Ends the recording. What a failed one leaves open is its user's to free, unless the user may
    /// have done so unseen. Then it is freed now, before any other allocation can get its address.
    pub fn close(&mut self) {
        let (device, driver) = (&self.device, self.device.driver());
        for Loan { block, lender, .. } in self.open.drain(..) {
            let mut live = self.lenders[lender].memory.live.lock();
            let was_live = live.extract_if(.., |live| *live == block).count() > 0;
            if let Some(stream) = self.stream.as_ref().filter(|_| was_live && self.has_lost_track) {
                let free = || Ok(driver.free_async(stream.raw(), block.start)?);
                device.note_background(device.relaxed(free));
            }
        }
        (self.lenders, self.stream, self.side) = Default::default();
    }

    fn prime(
        &mut self,
        graph: RawGraph,
        survey: &Survey,
        depth: usize,
        purpose: Purpose,
    ) -> Result<Verdict<Arc<FixedMemory>>> {
        let frees = survey.inherited.iter().map(|&address| self.loan(address, depth, purpose));
        let frees = frees.collect::<Result<_>>()?;
        let is_needed = match purpose {
            Purpose::Failure => !survey.outliving.is_empty(),
            Purpose::Copying | Purpose::Tuning => !survey.blocks.is_empty() || survey.is_opaque,
        };
        let memory = if !is_needed {
            FixedMemory::new(&self.device, 0)
        } else {
            let primer = match Primer::new(&self.device, graph, survey, purpose.share())? {
                Ok(primer) => Primer { frees, ..primer },
                Err(why) => return Ok(Err(why)),
            };
            let (memory, lender) = (primer.memory.clone(), self.lenders.len());
            self.upload(&primer)?;
            self.lenders.push(primer);
            self.launch(lender)?;
            if survey.outliving.is_empty() {
                self.lenders.remove(lender).exec.release_now();
            }
            let lent = survey.outliving.iter().cloned();
            self.open.extend(lent.map(|block| Loan { block, lender, depth }));
            memory
        };
        Ok(Ok(memory))
    }

    fn loan(&self, address: Address, depth: usize, purpose: Purpose) -> Result<Loan> {
        let found = self.open.iter().find(|loan| {
            loan.block.start == address && (loan.depth == depth || purpose == Purpose::Failure)
        });
        let cause = "a stream-ordered free is of memory that its own body did not allocate";
        found.cloned().ok_or_else(|| Error::capture(cause).remedy(REMEDY))
    }

    /// If its first launch has to upload an executable with branches and disabled nodes, driver 580
    /// can hang or lose the context while another process uses the GPU. The program
    /// `tests/disabled_nodes.cu` of the driver's crate shows that.
    fn upload(&mut self, primer: &Primer) -> Result<()> {
        let (driver, side) = (self.device.driver(), made_once(&mut self.side, &self.device)?);
        driver.exec_upload(primer.exec.raw(), side)?;
        Ok(driver.stream_synchronize(side)?)
    }

    /// Launches a primer. That frees what earlier segments lent it, so those are primed again.
    fn launch(&mut self, primer: usize) -> Result<()> {
        let stream = made_once(&mut self.stream, &self.device)?;
        let (driver, mut due) = (self.device.driver(), BTreeSet::from([primer]));
        while let Some(latest) = due.pop_last() {
            let Primer { exec, leaves, frees, memory } = &self.lenders[latest];
            while let Some(block) = memory.live.lock().pop() {
                driver.free_async(stream, block.start)?;
            }
            driver.stream_synchronize(stream)?;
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
}

fn made_once(stream: &mut Option<Owned<RawStream>>, device: &Device) -> Result<RawStream> {
    Ok(match stream {
        Some(stream) => stream.raw(),
        None => stream.insert(device.new_stream()?).raw(),
    })
}
