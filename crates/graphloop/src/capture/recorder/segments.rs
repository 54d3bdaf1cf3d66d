//! Cutting a recording into segments and bodies.

use std::sync::Arc;

use graphloop_driver::{CaptureMode, CaptureState, Failure};

use super::{Capturing, Frame, Recorder, check_depth};
use crate::capture::allocations::Purpose;
use crate::capture::uploads;
use crate::device::Owned;
use crate::device::recording::Recording;
use crate::error::STALE_EVENT_REMEDY;
use crate::location::Location;
use crate::program::{Construct, Head, Item, Recorded, Temporaries, height, padded};
use crate::{Error, Result, Warning};

impl Recorder {
    /// Records a construct, calling `body` for each of its arms.
    pub fn construct(
        &self,
        mut head: Head,
        body: &mut dyn FnMut(usize) -> Result<()>,
    ) -> Result<()> {
        let (location, _until_recorded) = (head.location.clone(), head.give_back());
        self.attempt(&location, || {
            self.check_depth(1)?;
            self.cut(&location)?;
            let bodies = (0..head.arms()).map(|arm| self.checked_body(&head, &mut || body(arm)));
            let bodies = bodies.collect::<Result<_>>()?;
            self.push([Item::Construct(Arc::new(Construct::new(head, bodies)))]);
            Ok(())
        })
    }

    /// Adds finished items at the current point.
    pub fn splice(&self, items: &[Item], location: &Location) -> Result<()> {
        self.check_depth(height(items))?;
        self.cut(location)?;
        self.push(items.iter().cloned());
        Ok(())
    }

    /// Puts the work that `record` enqueues before all that its body has so far.
    pub fn prepend(&self, location: &Location, record: impl FnOnce() -> Result<()>) -> Result<()> {
        self.cut(location)?;
        let earlier = self.state.lock().frame().items.len();
        record()?;
        self.cut(location)?;
        self.state.lock().frame().items.rotate_left(earlier);
        Ok(())
    }

    pub(super) fn body(
        &self,
        head: &Head,
        record: impl FnOnce() -> Result<()>,
    ) -> Result<Vec<Item>> {
        /// Closes the frame also when a panic, which the caller may catch, passes through.
        struct Open<'a> {
            recorder: &'a Recorder,
            /// The control call, until its body has returned.
            inside: Option<&'a Location>,
        }
        impl Drop for Open<'_> {
            fn drop(&mut self) {
                if let Some(location) = self.inside {
                    self.recorder.fail(Error::capture("the body panicked"), location);
                }
                let frame = self.recorder.state.lock().frames.pop();
                drop(frame);
            }
        }

        self.state.lock().frames.push(Frame { name: head.name(), ..Frame::default() });
        let mut open = Open { recorder: self, inside: Some(&head.location) };
        let recorded = self.attempt(&head.location, record);
        open.inside = None;
        recorded?;
        self.attempt(&head.location, || {
            self.cut(&head.location)?;
            self.fixer.lock().require_freed(self.depth())?;
            let items = std::mem::take(&mut self.state.lock().frame().items);
            self.examine(head, &items)?;
            Ok(items)
        })
    }

    fn check_depth(&self, further: usize) -> Result<()> {
        check_depth(self.depth() + further)
    }

    /// How many bodies are open.
    fn depth(&self) -> usize {
        self.state.lock().frames.len() - 1
    }

    fn push(&self, items: impl IntoIterator<Item = Item>) {
        self.state.lock().frame().items.extend(items);
    }

    /// Ends the current segment and begins the next.
    pub fn cut(&self, location: &Location) -> Result<()> {
        let ended = self
            .end_segment(Some(Purpose::Copying))
            .and_then(|recorded| self.add_segment(recorded));
        // Also after a failure: a caller that ignores it must not have its work run for real.
        let begun = if self.state.lock().segment.is_none() { self.begin_segment() } else { Ok(()) };
        ended.and(begun)?;
        self.state.lock().whole_at = (location.clone(), None);
        Ok(())
    }

    pub(super) fn add_segment(&self, recorded: Arc<Recorded>) -> Result<()> {
        let items = recorded.clone().items()?;
        if items.is_empty() && matches!(recorded.temporaries, Temporaries::Fixed(_)) {
            // It does nothing itself, but may have allocated for the segments that follow.
            self.keep(recorded);
        }
        if let [Item::Segment(segment)] = &items[..]
            && self.refuses_pageable_uploads()
        {
            uploads::check_segment(segment)?;
        }
        self.push(items);
        self.state.lock().frame().cuts += 1;
        Ok(())
    }

    pub(super) fn begin_segment(&self) -> Result<()> {
        let (driver, raw) = (self.stream.device().driver(), self.stream.raw());
        driver.capture_begin(raw, CaptureMode::ThreadLocal)?;
        self.state.lock().segment = Some(Capturing { id: None });
        if let CaptureState::Active { id, .. } = driver.capture_state(raw)? {
            self.state.lock().segment = Some(Capturing { id: Some(id) });
        }
        Ok(())
    }

    pub(super) fn check_whole(&self) -> Result<()> {
        match self.stream.device().driver().capture_state(self.stream.raw())? {
            CaptureState::Active { id, .. } if Some(id) == self.segment_id() => Ok(()),
            // Only ending the capture gives the driver's own word for it.
            CaptureState::Invalidated => {
                let ended = self.take_segment().map(drop);
                let begun = self.begin_segment();
                ended.and(begun).and(Err(Error::capture("other code broke the capture")))
            }
            state => {
                if state == CaptureState::Idle {
                    self.state.lock().segment = None;
                }
                Err(Error::capture("other code ended the capture")
                    .remedy("Do not begin or end a capture on this stream inside a body."))
            }
        }
    }

    /// Its stream-ordered allocations get fixed memory, if there is a `purpose` in that.
    pub(super) fn end_segment(&self, purpose: Option<Purpose>) -> Result<Arc<Recorded>> {
        self.check_whole()?;
        let mut recorded = self.take_segment()?;
        let Some(purpose) = purpose else { return Ok(Arc::new(recorded)) };
        let (temporaries, blocks) =
            self.fixer.lock().fix(recorded.graph.raw(), self.depth(), purpose)?;
        recorded.temporaries = temporaries;
        if !blocks.is_empty() {
            // The driver knows only the larger blocks that hold them all.
            let bounds = self.state.lock().allocations.get_or_insert_default().clone();
            bounds
                .add(blocks.iter().flat_map(|block| [block.clone(), block.end..padded(block).end]));
            recorded.allocations = Some(bounds);
            self.add_allocated(blocks.iter().map(|block| block.start));
        }
        Ok(Arc::new(recorded))
    }

    fn take_segment(&self) -> Result<Recorded> {
        let device = self.stream.device();
        self.state.lock().segment = None;
        let ended = device.driver().capture_end(self.stream.raw());
        let graph = Owned::new(device, ended.inspect_err(|_| self.fixer.lock().lose_track())?);
        let mut state = self.state.lock();
        self.seen_kernels.clear();
        let (kernels, allocations) =
            (std::mem::take(&mut state.kernels), state.allocations.clone());
        let (reading, has_copies, temporaries) = Default::default();
        Ok(Recorded { graph, kernels, allocations, reading, has_copies, temporaries })
    }

    /// The code that waited gave up with an error of its own, which is only CUDA's "invalid value".
    fn warn_of_stale_event(&self) {
        let cause = "the recording failed because a stream waited for an event that was recorded \
                     before the last control call, or before the capture";
        let path = self.first_error.get().map(|error| error.path().to_vec()).unwrap_or_default();
        let location = self.state.lock().whole_at.0.clone();
        Warning::new(&location, cause, STALE_EVENT_REMEDY).within(path).give();
    }

    pub(super) fn discard_segment(&self) {
        if self.state.lock().segment.is_none() {
            return;
        }
        let ended = self.take_segment();
        if ended.as_ref().is_err_and(Error::is_of_stale_event) {
            self.warn_of_stale_event();
        }
        if let Ok(recorded) = &ended {
            let fixed = self.fixer.lock().fix(recorded.graph.raw(), self.depth(), Purpose::Failure);
            // The recording has its error already, and a second broken rule adds nothing.
            if fixed.as_ref().is_err_and(|error| error.failure().is_some()) {
                self.stream.device().note_background(fixed);
            }
        }
        // A recording that failed or was abandoned may well be broken, or have a fork open.
        let expected = [Failure::CaptureInvalidated, Failure::CaptureUnjoined].map(Some);
        if !ended.as_ref().is_err_and(|error| expected.contains(&error.failure())) {
            self.stream.device().note_background(ended);
        }
    }
}
