//! Makes the executable whose launch leaves all of a recorded graph's addresses allocated.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use graphloop_driver::{Address, Failure, RawExec, RawGraph};

use super::Loan;
use super::cover::{Addresses, Tail};
use super::survey::Survey;
use crate::device::Owned;
use crate::program::FixedMemory;
use crate::{Device, Result};

/// A value, or the reason why a graph must go on allocating for itself.
pub(super) type Verdict<T> = std::result::Result<T, String>;

/// A recorded graph with its work disabled.
pub(super) struct Primer {
    pub exec: Owned<RawExec>,
    /// What a launch leaves allocated.
    pub leaves: Vec<Range<Address>>,
    /// What it frees of earlier segments.
    pub frees: Vec<Loan>,
    pub memory: Arc<FixedMemory>,
}

impl Primer {
    /// All fixed memory together may take one `share`th of what is available.
    pub fn new(
        device: &Device,
        graph: RawGraph,
        survey: &Survey,
        share: u64,
    ) -> Result<Verdict<Self>> {
        if let Some(why) = survey.obstacle {
            return Ok(Err(why.into()));
        }
        let (driver, mut wanted) = (device.driver(), Addresses::of(&survey.blocks));
        let bytes = wanted.bytes().next_multiple_of(survey.chunk);
        let held = device.shared().fixed_bytes.load(Relaxed);
        let room = (held + driver.memory_available()?) / share;
        if held + bytes > room {
            let mib = (held + bytes).div_ceil(1 << 20);
            return Ok(Err(format!(
                "fixed memory would come to {mib} MiB, over 1/{share} of what is available"
            )));
        }

        survey.outliving.iter().for_each(|block| wanted.remove(block));
        let mut tail = Tail { driver: &**driver, graph, after: survey.sinks.clone() };
        let Some(added) = tail.cover(wanted, &survey.blocks, room)? else {
            return Ok(Err("the driver did not hand out its addresses again".into()));
        };
        let leaves = [&added[..], &survey.outliving].concat();
        if !survey.can_move(&**driver, &leaves)? {
            tail.free(&added)?;
            let why =
                "a copy of rows or of host memory uses addresses that other allocations reuse";
            return Ok(Err(why.into()));
        }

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
        Ok(Ok(Self { exec, leaves, frees: Vec::new(), memory: FixedMemory::new(device, bytes) }))
    }
}
