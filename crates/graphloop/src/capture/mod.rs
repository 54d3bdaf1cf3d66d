//! Recording a stream's work as a program.

mod allocations;
mod check;
mod control;
mod direct;
pub(crate) mod foreign;
mod launched;
mod recorder;
mod stale;
mod uploads;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

pub use recorder::Again;
pub(crate) use recorder::{Recorder, check_depth};

use self::allocations::Purpose;
use crate::device::hold_deferred;
use crate::device::recording::{self, Recording};
use crate::location::Location;
use crate::program::Program;
use crate::trace::{Stage, stage};
use crate::{Graph, Options, Result, Stream, Update};

/// A recording under way, for code that cannot be one closure. It belongs to the thread that began
/// it. Dropping it discards the recording and leaves the stream usable.
///
/// ```
/// # let stream = graphloop::Device::auto().stream()?;
/// let x = stream.zeros::<i32>(1)?;
/// let capture = stream.begin_capture(&graphloop::Options::new())?;
/// stream.fill(&x, 7)?;
/// capture.finish()?.launch(&stream)?;
/// assert_eq!(stream.read(&x)?, [7]);
/// # Ok::<(), graphloop::Error>(())
/// ```
#[must_use = "dropping a capture discards it"]
pub struct Capture {
    recorder: Arc<Recorder>,
    options: Options,
    _stage: Stage,
    _on_one_thread: PhantomData<*const ()>,
}

impl Capture {
    /// Ends the recording and builds its graph.
    ///
    /// # Errors
    ///
    /// The first error of the recording, even if the caller ignored it then; or that of the build.
    #[track_caller]
    pub fn finish(self) -> Result<Graph> {
        let location = Location::caller();
        // A buffer that was dropped during the recording must find the graph.
        let _held = hold_deferred();
        let (device, options) = (self.recorder.stream().device().clone(), self.options.clone());
        let check_uploads = self.check_of_uploads();
        let purpose = options.may_tune().then_some(Purpose::Tuning);
        let program = self.end(purpose, &location)?;
        recording::blame("build", &location, || {
            check_uploads(&program)?;
            Graph::new(&device, program, options).inspect(claim_buffers)
        })
    }

    /// Ends the recording and makes it the new work of `graph`, which keeps its own options.
    ///
    /// # Errors
    ///
    /// As [`Graph::update`].
    #[track_caller]
    pub fn finish_update(self, graph: &Graph) -> Result<Update> {
        let location = Location::caller();
        let _held = hold_deferred();
        let device = self.recorder.stream().device().clone();
        let check_uploads = self.check_of_uploads();
        let purpose = graph.is_worth_tuning_again().then_some(Purpose::Tuning);
        let program = self.end(purpose, &location)?;
        recording::blame("update", &location, || {
            device.check_same("the graph", graph.device())?;
            // An update in place of a graph without copies is spared the search.
            let update = if uploads::may_have_copies(&graph.program()) {
                check_uploads(&program)?;
                graph.replace(program, |_| Ok(()))
            } else {
                graph.replace(program, check_uploads)
            };
            update.inspect(|_| claim_buffers(graph))
        })
    }

    fn check_of_uploads(&self) -> fn(&Program) -> Result<()> {
        if self.recorder.refuses_pageable_uploads() { uploads::check_plain } else { |_| Ok(()) }
    }

    /// Runs `body` as part of the recording.
    fn record(
        self,
        mut body: impl FnMut(&Stream) -> Result<()>,
        location: &Location,
    ) -> Result<Self> {
        self.recorder.attempt(location, || body(self.recorder.stream()))?;
        Ok(self)
    }

    /// A program without control flow gets fixed memory only for a `purpose`.
    fn end(self, purpose: Option<Purpose>, location: &Location) -> Result<Program> {
        self.recorder.finish(purpose, location)
    }
}

/// Lets a graph's work keep the buffers that it names, should their user drop them.
fn claim_buffers(graph: &Graph) {
    graph.device().add_claimant(Arc::<Program>::downgrade(&graph.program()));
}

impl Drop for Capture {
    fn drop(&mut self) {
        self.recorder.close();
    }
}

impl fmt::Debug for Capture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Capture({:?})", self.recorder.stream())
    }
}

impl Graph {
    /// Records `body` as the graph's new work. If only arguments, grids and conditions changed, that
    /// is done in place. Launches under way keep the old work.
    ///
    /// ```
    /// # let stream = graphloop::Device::auto().stream()?;
    /// let x = stream.zeros::<i32>(1)?;
    /// let graph = stream.capture(|s| s.fill(&x, 1))?;
    /// graph.update(&stream, |s| s.fill(&x, 2))?;
    /// graph.launch(&stream)?;
    /// assert_eq!(stream.read(&x)?, [2]);
    /// # Ok::<(), graphloop::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As [`Stream::capture`]. Afterwards the old work still runs or, if the driver failed part-way,
    /// launches are refused until an update succeeds.
    #[track_caller]
    pub fn update(
        &self,
        stream: &Stream,
        body: impl FnMut(&Stream) -> Result<()>,
    ) -> Result<Update> {
        stream.record(self.options(), body)?.finish_update(self)
    }
}

/// Recording.
impl Stream {
    /// Records all that `body` enqueues on this stream, through any library, and builds a graph.
    ///
    /// ```
    /// # let stream = graphloop::Device::auto().stream()?;
    /// let x = stream.zeros::<i32>(1)?;
    /// let graph = stream.capture(|s| s.fill(&x, 7))?;
    /// assert_eq!(stream.read(&x)?, [0]);
    /// graph.launch(&stream)?;
    /// assert_eq!(stream.read(&x)?, [7]);
    /// # Ok::<(), graphloop::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// The first error of the recording, even if `body` ignored it; or that of the build. The
    /// stream is usable afterwards, as it is after a panic.
    #[track_caller]
    pub fn capture(&self, body: impl FnMut(&Stream) -> Result<()>) -> Result<Graph> {
        self.capture_with(&Options::new(), body)
    }

    /// As [`capture`](Self::capture), with options.
    ///
    /// # Errors
    ///
    /// Also if the lowering that was asked for cannot be had.
    #[track_caller]
    pub fn capture_with(
        &self,
        options: &Options,
        body: impl FnMut(&Stream) -> Result<()>,
    ) -> Result<Graph> {
        self.record(options, body)?.finish()
    }

    /// Begins a recording that [`Capture::finish`] ends. There is no closure to warm up with, so
    /// call [`warm_up`](Self::warm_up) beforehand if you need it.
    ///
    /// # Errors
    ///
    /// If this is the legacy default stream, or it is being captured already.
    #[track_caller]
    pub fn begin_capture(&self, options: &Options) -> Result<Capture> {
        let (location, stage) = (Location::caller(), stage!("capture"));
        let recorder = recording::blame("capture", &location, || Recorder::open(self, &location))?;
        if options.check {
            recorder.check_loops();
        }
        Ok(Capture {
            recorder,
            options: options.clone(),
            _stage: stage,
            _on_one_thread: PhantomData,
        })
    }

    /// Fails if other code has broken the capture since the last call to this library, and names
    /// this point in the error. Outside a capture it does nothing.
    ///
    /// # Errors
    ///
    /// If the capture is broken.
    #[track_caller]
    pub fn checkpoint(&self, label: &str) -> Result<()> {
        let location = Location::caller();
        let found = recording::blame("checkpoint", &location, || recording::of(self))?;
        match found.and_then(|found| Recorder::behind(&found)) {
            Some(recorder) => recorder.checkpoint(label, &location),
            None => Ok(()),
        }
    }

    #[track_caller]
    fn record(
        &self,
        options: &Options,
        mut body: impl FnMut(&Stream) -> Result<()>,
    ) -> Result<Capture> {
        if options.warm_up {
            self.warm_up(&mut body)?;
        }
        self.begin_capture(options)?.record(body, &Location::caller())
    }
}
