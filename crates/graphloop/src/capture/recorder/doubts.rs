//! Loops that cannot do what their author means.

use super::Recorder;
use crate::capture::stale::{self, Stale};
use crate::program::{Head, Item};
use crate::{Error, Result, Warning};

const ANOTHER_STREAM: &str = "Check that the body enqueues its work on the stream being captured.";
const UNLESS_MEANT: &str = "Have the body enqueue its work on the stream being captured. If it is \
    meant to do nothing, turn the option `check` off.";
const WRITE_IT: &str = "A condition names memory: an expression that made it is not run again. Have \
    the body store the new value there. For a fixed number of passes, compare the loop's counter.";

impl Recorder {
    /// Gives a warning about the body that is being recorded.
    pub fn warn(&self, warning: Warning) {
        if !self.is_repeating() {
            let path = self.state.lock().path();
            warning.within(path).give();
        }
    }

    /// Looks at a body that has just been recorded, whose frame is still open.
    pub(super) fn examine(&self, head: &Head, body: &[Item]) -> Result<()> {
        let Some(limits) = head.limits() else { return Ok(()) };
        if body.is_empty() && limits.cap.is_none() {
            let cause = "the loop has no cap and its body is empty, so it could never end";
            return Err(Error::invalid(cause).remedy(ANOTHER_STREAM));
        }
        let only_counts = limits.counter.is_some()
            && matches!(body, [Item::Segment(segment)] if segment.nodes.len() == 1);
        if body.is_empty() || only_counts {
            let cause = "the loop's body is empty: work that it gave to another stream ran once, \
                         just now, and is missing from the graph";
            if self.checks_loops() && limits.cap != Some(1) {
                return Err(Error::capture(cause).remedy(UNLESS_MEANT));
            }
            self.warn(Warning::new(&head.location, cause, ANOTHER_STREAM));
        } else if let Some(stale) = stale::find(self.stream.device(), &head.condition, body)? {
            let cause = match stale {
                Stale::Condition => "the loop's body never writes its condition, so the loop \
                    either ends at its first test, or runs until its cap or a cancel"
                    .into(),
                Stale::Comparison(index) => format!(
                    "the loop's body never writes the value of comparison {} of its condition, \
                     which therefore cannot end the loop",
                    index + 1
                ),
            };
            self.warn(Warning::new(&head.location, cause, WRITE_IT));
        }
        Ok(())
    }
}
