//! The state of one recording: its open bodies, what it must keep alive, and its first error.

mod doubts;
mod seen;
mod segments;
mod twice;

use std::any::Any;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use graphloop_driver::{CaptureState, Failure, RawFunction};
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::allocations::{Fixer, Purpose};
use crate::device::Allocations;
use crate::device::recording::{self, Recording};
use crate::device::{Memory, release_deferred};
use crate::location::Location;
use crate::program::{Body, Item, Kept, MAX_DEPTH, Program, Temporaries};
use crate::run::Handover;
use crate::{Error, Kernel, Result, Stream};
use seen::Seen;
pub use twice::Again;

pub(crate) struct Recorder {
    stream: Stream,
    state: Mutex<State>,
    fixer: Mutex<Fixer>,
    first_error: OnceLock<Error>,
    takes_pageable_uploads: AtomicBool,
    /// Some of the keys of the state's `kernels` and `kept`.
    seen_kernels: Seen,
    seen_memory: Seen,
}

struct State {
    /// The top level, then each body that is being recorded.
    frames: Vec<Frame>,
    /// The driver's capture of the current segment; `None` while the stream is not captured.
    segment: Option<Capturing>,
    kernels: FxHashMap<RawFunction, Kernel>,
    allocations: Option<Arc<Allocations>>,
    kept: FxHashMap<usize, Kept>,
    /// The last point at which the capture was known to be whole, and its checkpoint's label.
    whole_at: (Location, Option<String>),
    checking: twice::Checking,
    /// The plans of the graphs that were inserted.
    insertions: Vec<Handover>,
}

#[derive(Clone, Copy)]
struct Capturing {
    id: Option<u64>,
}

#[derive(Default)]
struct Frame {
    name: String,
    items: Vec<Item>,
    /// Segments that were ended here, empty ones included.
    cuts: usize,
}

impl Recorder {
    pub fn open(stream: &Stream, location: &Location) -> Result<Arc<Self>> {
        stream.device().check_process()?;
        if stream.raw().is_legacy_default() {
            return Err(Error::capture("the legacy default stream cannot be captured")
                .remedy("Record on a stream of your own. The graph can be launched on any."));
        }
        if recording::is_open_on(stream)
            || stream.device().driver().capture_state(stream.raw())? != CaptureState::Idle
        {
            return Err(Error::capture("the stream is being captured already").remedy(
                "End that capture first. Control calls work inside it as it is, and a finished \
                 graph can be inserted into it.",
            ));
        }
        let state = Mutex::new(State {
            frames: vec![Frame::default()],
            segment: None,
            kernels: FxHashMap::default(),
            allocations: None,
            kept: FxHashMap::with_capacity_and_hasher(14, FxBuildHasher),
            whole_at: (location.clone(), None),
            checking: twice::Checking::default(),
            insertions: Vec::new(),
        });
        let recorder = Arc::new(Self {
            stream: stream.clone(),
            state,
            fixer: Mutex::new(Fixer::new(stream.device())),
            first_error: OnceLock::new(),
            takes_pageable_uploads: AtomicBool::new(false),
            seen_kernels: Seen::default(),
            seen_memory: Seen::default(),
        });
        // From here on, a launch on the stream is refused.
        recording::list(&(recorder.clone() as _));
        let begun = stream.device().await_launchers(stream.raw());
        begun.and_then(|()| recorder.begin_segment()).inspect_err(|_| recorder.close())?;
        Ok(recorder)
    }

    pub fn finish(&self, purpose: Option<Purpose>, location: &Location) -> Result<Program> {
        self.attempt(location, || {
            if self.state.lock().frames.len() > 1 {
                return Err(Error::capture("a capture cannot end inside one of its own bodies"));
            }
            let is_whole = self.state.lock().frames[0].cuts == 0;
            let last = self.end_segment(if is_whole { purpose } else { Some(Purpose::Copying) })?;
            let body = if is_whole && !matches!(last.temporaries, Temporaries::Fixed(_)) {
                Body::Plain(last)
            } else {
                self.add_segment(last)?;
                self.fixer.lock().require_freed(0)?;
                Body::Tree(std::mem::take(&mut self.state.lock().frames[0].items))
            };
            let kept = std::mem::take(&mut self.state.lock().kept);
            Ok(Program::new(body, kept))
        })
    }

    /// Takes the stream out of capture mode, whatever happened.
    pub fn close(self: &Arc<Self>) {
        self.discard_segment();
        self.fixer.lock().close();
        recording::unlist(&(self.clone() as _));
        if self.state.lock().frames.len() > 1 {
            self.first_error.get_or_init(|| Error::capture("the capture ended inside a body"));
        }
        release_deferred();
    }

    /// The recorder behind a recording. There is no other kind.
    pub fn behind(recording: &recording::Shared) -> Option<Arc<Self>> {
        (recording.clone() as Arc<dyn Any + Send + Sync>).downcast().ok()
    }

    /// This thread's recorder that began on `stream`.
    pub fn begun_on(stream: &Stream) -> Option<Arc<Self>> {
        Self::behind(&*recording::begun_on(stream)?)
    }

    pub fn note_insertion(&self, handover: Handover) {
        self.state.lock().insertions.push(handover);
    }

    /// The plan of the graph that was inserted, if there was just one.
    pub fn sole_insertion(&self) -> Option<Handover> {
        let insertions = &mut self.state.lock().insertions;
        insertions.pop().filter(|_| insertions.is_empty())
    }

    pub fn allow_pageable_uploads(&self) {
        self.takes_pageable_uploads.store(true, Relaxed);
    }

    pub fn refuses_pageable_uploads(&self) -> bool {
        !self.takes_pageable_uploads.load(Relaxed)
    }

    pub fn attempt<T>(&self, location: &Location, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        (self as &dyn Recording).attempt(location, calls)
    }

    pub fn checkpoint(&self, label: &str, location: &Location) -> Result<()> {
        self.first_error()?;
        self.check_whole().map_err(|error| self.fail_at(error, location, Some(label)))?;
        self.state.lock().whole_at = (location.clone(), Some(label.into()));
        Ok(())
    }

    #[cold]
    fn fail_at(&self, mut error: Error, location: &Location, checkpoint: Option<&str>) -> Error {
        if let Some(first) = self.first_error.get() {
            return first.clone();
        }
        let state = self.state.lock();
        if error.failure() == Some(Failure::CaptureInvalidated) {
            let point = |location: &Location, label: Option<&str>| match label {
                Some(label) => format!("checkpoint {label:?} ({location})"),
                None => location.to_string(),
            };
            error = error.because(format!(
                "other code broke the capture in segment {}, between {} and {}",
                state.frames.last().map_or(0, |frame| frame.cuts) + 1,
                point(&state.whole_at.0, state.whole_at.1.as_deref()),
                point(location, checkpoint),
            ));
        }
        let error = error.within(state.path()).during("capture", location);
        self.first_error.get_or_init(|| error).clone()
    }
}

impl Recording for Recorder {
    fn stream(&self) -> &Stream {
        &self.stream
    }

    fn bound_by(&self, allocations: &Arc<Allocations>) {
        self.state.lock().allocations = Some(allocations.clone());
    }

    fn keep(&self, value: Kept) {
        self.state.lock().kept.entry(Arc::as_ptr(&value).addr()).or_insert(value);
    }

    fn keep_kernel(&self, kernel: &Kernel) {
        let function = kernel.0.function;
        if !self.seen_kernels.has(function.0) {
            let mut state = self.state.lock();
            state.kernels.entry(function).or_insert_with(|| kernel.clone());
            self.seen_kernels.add(function.0);
        }
    }

    fn keep_memory(&self, memory: &Arc<Memory>) {
        let address = Arc::as_ptr(memory).addr();
        if !self.seen_memory.has(address) && !memory.is_borrowed() {
            self.keep(memory.clone());
            self.seen_memory.add(address);
        }
    }

    fn first_error(&self) -> Result<()> {
        match self.first_error.get() {
            None => Ok(()),
            Some(error) => Err(error.clone()),
        }
    }

    fn segment_id(&self) -> Option<u64> {
        self.state.lock().segment?.id
    }

    fn fail(&self, error: Error, location: &Location) -> Error {
        self.fail_at(error, location, None)
    }
}

impl State {
    /// The constructs that are open, outermost first.
    fn path(&self) -> Vec<String> {
        self.frames[1..].iter().map(|frame| frame.name.clone()).collect()
    }

    fn frame(&mut self) -> &mut Frame {
        let last = self.frames.len() - 1;
        &mut self.frames[last]
    }
}

pub(crate) fn check_depth(depth: usize) -> Result<()> {
    if depth <= MAX_DEPTH {
        return Ok(());
    }
    Err(Error::invalid(format!("loops and branches nest {MAX_DEPTH} deep at most"))
        .remedy("Use one switch in place of a chain of if-else."))
}
