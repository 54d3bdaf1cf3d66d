//! Control flow inside a capture that other code began: recorded apart, then added to their graph.

use graphloop_driver::{CaptureMode, CaptureState, Dependency, EdgeData, RawGraph, RawNode};

use super::allocations::Purpose;
use crate::device::{Owned, hold_deferred, recording};
use crate::location::Location;
use crate::{Error, Options, Result, Stream, run};

/// Records `body` and adds it to the capture that `outer` is in.
///
/// It is recorded on `side` if there is one. Otherwise the outer capture is ended and then resumed,
/// so that `body` can use `outer` itself; that gives the capture a new id. `may_upload` is false
/// if the capture's owner is known never to upload its graph before a launch.
pub(crate) fn embed(
    outer: &Stream,
    side: Option<&Stream>,
    may_upload: bool,
    options: &Options,
    location: &Location,
    body: &mut dyn FnMut(&Stream) -> Result<()>,
) -> Result<()> {
    let _held = hold_deferred();
    recording::blame("capture", location, || {
        let (device, driver) = (outer.device(), outer.device().driver());
        let CaptureState::Active { graph, .. } = driver.capture_state(outer.raw())? else {
            return Err(Error::capture("the surrounding capture is broken or has ended"));
        };
        let frontier = driver.capture_frontier(outer.raw())?;
        let mut record_on = |stream: &Stream| {
            device.check_same("the side stream", stream.device())?;
            let capture = stream.begin_capture(options)?.record(&mut *body, location)?;
            let check_uploads = capture.check_of_uploads();
            let handover = capture.recorder.sole_insertion();
            let program = capture.end(Some(Purpose::Copying), location)?;
            check_uploads(&program).map(|()| (program, handover))
        };
        let before: Vec<_> = frontier.iter().map(|dependency| dependency.node).collect();
        let place = run::Outer { graph, after: &before, may_upload };
        let add = |(program, handover)| {
            device.relaxed(|| run::embed(device, program, options, handover, place))
        };

        if let Some(side) = side {
            let program = record_on(side)?;
            if driver.capture_frontier(outer.raw())? != frontier {
                let cause = "a body enqueued work on the outer stream, outside its loop or branch";
                return Err(Error::capture(cause).remedy("Use the stream that the body was given."));
            }
            return Ok(driver.capture_set_frontier(outer.raw(), &add(program)?)?);
        }
        let mut paused = Paused::new(outer, graph, before.clone())?;
        paused.after = add(record_on(outer)?)?;
        paused.resume()
    })
}

/// Someone else's capture, which goes on when this is dropped, whatever happened meanwhile.
struct Paused<'a> {
    stream: &'a Stream,
    graph: Option<RawGraph>,
    after: Vec<RawNode>,
}

impl<'a> Paused<'a> {
    fn new(stream: &'a Stream, graph: RawGraph, after: Vec<RawNode>) -> Result<Self> {
        if !stream.device().can().capture_to_graph {
            let cause = "this driver cannot add a loop or a branch to a capture that other code \
                         began: that needs CUDA 12.3";
            return Err(Error::unsupported(cause).remedy("Let graphloop begin the capture."));
        }
        stream.device().driver().capture_end(stream.raw())?;
        Ok(Self { stream, graph: Some(graph), after })
    }

    fn resume(&mut self) -> Result<()> {
        let Some(graph) = self.graph else { return Ok(()) };
        let data = EdgeData::default();
        let after: Vec<_> = self.after.iter().map(|&node| Dependency { node, data }).collect();
        // Its own mode cannot be asked for, and this one forbids nothing that it allowed.
        let driver = self.stream.device().driver();
        driver.capture_resume(self.stream.raw(), graph, &after, CaptureMode::Relaxed)?;
        self.graph = None;
        Ok(())
    }
}

impl Drop for Paused<'_> {
    fn drop(&mut self) {
        let resumed = self.resume();
        let device = self.stream.device();
        device.note_background(resumed);
        // Nobody can end that capture now. The driver too destroys the graph of one that failed.
        drop(self.graph.map(|graph| Owned::new(device, graph)));
    }
}
