//! Recording each loop's body twice, for [`Options::check`](crate::Options::check).

use std::ops::Range;
use std::time::{Duration, Instant};

use graphloop_driver::Address;

use super::Recorder;
use crate::Result;
use crate::capture::check::{Take, refuse_rewritten, require_same};
use crate::program::{Head, Item};

/// A number in pinned memory is the body's own once it has changed in this many calls in a row, and
/// stood still after each.
const REWRITES: u32 = 3;
const QUIET: Duration = Duration::from_millis(25);

/// One more recording of a loop's body, which a binding asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Again {
    /// It must be the same as the one before.
    Compared,
    /// It has work of the binding's own that the others lack, and so is not compared.
    Final,
}

#[derive(Default)]
pub(super) struct Checking {
    is_on: bool,
    /// Whether a body is being recorded for the second time. The loops in it have been checked, and
    /// to check them again would double the work at each depth.
    is_repeating: bool,
    /// What other libraries have allocated in the loops that are open, in the order of time.
    temporaries: Vec<Range<Address>>,
    /// The same for stream-ordered allocations, without those of recordings that were replaced.
    allocated: Vec<Address>,
    /// What is to follow the recording that is under way.
    again: Option<Again>,
}

impl Recorder {
    pub fn check_loops(&self) {
        self.state.lock().checking.is_on = true;
    }

    pub fn checks_loops(&self) -> bool {
        self.state.lock().checking.is_on
    }

    /// Notes memory that the open bodies have allocated, and which may lie elsewhere next time.
    pub fn add_temporaries(&self, ranges: impl IntoIterator<Item = Range<Address>>) {
        self.state.lock().checking.temporaries.extend(ranges);
    }

    pub(super) fn add_allocated(&self, starts: impl IntoIterator<Item = Address>) {
        self.state.lock().checking.allocated.extend(starts);
    }

    /// Has the body that is being repeated recorded once more.
    pub fn record_again(&self, again: Again) {
        self.state.lock().checking.again = Some(again);
    }

    pub(super) fn is_repeating(&self) -> bool {
        self.state.lock().checking.is_repeating
    }

    pub(super) fn checked_body(
        &self,
        head: &Head,
        record: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Vec<Item>> {
        let repeats = head.limits().is_some_and(|limits| limits.cap != Some(1));
        if !repeats || !self.checks_loops() || self.is_repeating() {
            return self.body(head, record);
        }
        let mut last = self.take(head, record)?;
        // A failure or a panic ends the recording, so nothing needs this flag cleared then.
        self.state.lock().checking.is_repeating = true;
        let (mut wanted, mut doubts) = (Some(Again::Compared), None);
        let mut rewrites = 0;
        while let Some(again) = wanted {
            let began = Instant::now();
            let next = self.take(head, record)?;
            let asked = self.state.lock().checking.again.take();
            rewrites = match last.rewritten_number(&next) {
                Some(number) if self.stands_still(&next, began.elapsed())? => match rewrites + 1 {
                    REWRITES => {
                        return refuse_rewritten(number)
                            .map_err(|error| error.within([head.name()]));
                    }
                    more => more,
                },
                _ => 0,
            };
            if again == Again::Compared {
                let doubt = require_same(self.stream.device(), [&last, &next], &head.location);
                if let Some(warning) = doubt.map_err(|error| error.within([head.name()]))? {
                    doubts.get_or_insert(warning.within([head.name()]));
                }
            }
            (last, wanted) =
                (next, asked.or((rewrites > 0 && again == Again::Compared).then_some(again)));
        }
        self.state.lock().checking.is_repeating = false;
        self.add_allocated(last.allocated);
        doubts.into_iter().for_each(|warning| self.warn(warning));
        // The names that the body has bound now hold the last recording's results.
        Ok(last.items)
    }

    /// Whether a body's uploads stay as they are for longer than it took, so that it is not another
    /// thread or the device that writes them.
    fn stands_still(&self, take: &Take, took: Duration) -> Result<bool> {
        std::thread::sleep(QUIET + (4 * took).min(20 * QUIET));
        take.uploads_stand(self.stream.device())
    }

    fn take(&self, head: &Head, record: &mut dyn FnMut() -> Result<()>) -> Result<Take> {
        let earlier = self.state.lock().checking.temporaries.len();
        let outer = std::mem::take(&mut self.state.lock().checking.allocated);
        clear_stack();
        let items = self.body(head, record)?;
        let temporaries = self.state.lock().checking.temporaries[earlier..].to_vec();
        let allocated = std::mem::replace(&mut self.state.lock().checking.allocated, outer);
        Take::new(self.stream.device(), items, temporaries, allocated)
    }
}

/// Zeroes the stack that a body is about to use. Otherwise the unset bytes of its structs would hold
/// what the code before the loop left there in one recording, and what the body left in the other.
#[inline(never)]
fn clear_stack() {
    std::hint::black_box(&mut [0u8; 32 << 10]);
}
