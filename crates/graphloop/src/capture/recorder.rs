//! The state of one recording: its open bodies, what it must keep alive, and its first error.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use graphloop_driver::{CaptureMode, CaptureState, Failure, RawFunction};
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::seen::Seen;
use crate::device::{Memory, Owned, release_deferred};
use crate::location::Location;
use crate::program::{Body, Construct, Head, Item, Kept, MAX_DEPTH, Program, Recorded, height};
use crate::{Error, Kernel, Result, Stream};

/// A handle that its own thread can clone for each launch, with no atomic operation.
type Local = Rc<Arc<Recorder>>;

thread_local! {
    /// This thread's recordings, the latest last.
    static OPEN: RefCell<Vec<Local>> = const { RefCell::new(Vec::new()) };
}

pub(crate) struct Recorder {
    stream: Stream,
    state: Mutex<State>,
    first_error: OnceLock<Error>,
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
    kept: FxHashMap<usize, Kept>,
    /// The last point at which the capture was known to be whole, and its checkpoint's label.
    whole_at: (Location, Option<String>),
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

/// Finding the recording that a call belongs to.
impl Recorder {
    pub fn innermost() -> Option<Arc<Self>> {
        OPEN.try_with(|open| open.borrow().last().map(|last| Arc::clone(last))).ok().flatten()
    }

    /// This thread's recording that began on `stream`.
    #[inline]
    pub fn begun_on(stream: &Stream) -> Option<Local> {
        let find = |open: &RefCell<Vec<Local>>| {
            open.borrow().iter().find(|recorder| recorder.stream.is(stream)).cloned()
        };
        OPEN.try_with(find).ok().flatten()
    }

    /// The recording that work on `stream` goes into, by a fork or from another thread too.
    pub fn of(stream: &Stream) -> Result<Option<Arc<Self>>> {
        if let Some(recorder) = Self::begun_on(stream) {
            return Ok(Some(Arc::clone(&recorder)));
        }
        let (device, inside) = (stream.device(), Self::innermost());
        if inside.is_none() && device.shared().recorders.lock().is_empty() {
            return Ok(None);
        }
        let found = match device.driver().capture_state(stream.raw())? {
            CaptureState::Active { id, .. } => {
                let owns = |recorder: &&Arc<Self>| recorder.segment_id() == Some(id);
                device.shared().recorders.lock().iter().find(owns).cloned()
            }
            // A fork of a broken capture: the driver's answer to the work will say so.
            CaptureState::Invalidated => inside.clone(),
            CaptureState::Idle => None,
        };
        match (found, inside) {
            (None, Some(inside)) => {
                inside.stream.device().check_same("the stream", device)?;
                let cause = "the stream is no part of the capture: its work would run at once, and \
                             be missing from the graph";
                Err(Error::capture(cause).remedy(
                    "Use the stream that the body was given, or fork this one from it with \
                     wait_for(). A control call ends all forks.",
                ))
            }
            (found, _) => Ok(found),
        }
    }

    /// Runs calls whose failure is also that of this thread's recording, if it has one.
    #[inline]
    pub fn blame<T>(
        action: &'static str,
        location: &Location,
        calls: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        calls().map_err(|error| match Self::innermost() {
            Some(recorder) => recorder.fail(error, location, None),
            None => error.during(action, location),
        })
    }

    pub fn refuse_wait(action: &str) -> Result<()> {
        Self::innermost().map_or(Ok(()), |_| Err(Self::cannot_wait(action)))
    }

    pub fn cannot_wait(action: &str) -> Error {
        Error::capture(format!("{action}: the host cannot wait for the GPU while recording"))
            .remedy(
                "Allocate and fill buffers before the capture. Keep a value that decides on the \
             device, and pass it as a condition.",
            )
    }

    fn segment_id(&self) -> Option<u64> {
        self.state.lock().segment?.id
    }
}

/// The life of a recording.
impl Recorder {
    pub fn open(stream: &Stream, location: &Location) -> Result<Arc<Self>> {
        if stream.raw().is_legacy_default() {
            return Err(Error::capture("the legacy default stream cannot be captured")
                .remedy("Record on a stream of your own. The graph can be launched on any."));
        }
        if stream.device().driver().capture_state(stream.raw())? != CaptureState::Idle {
            return Err(Error::capture("the stream is being captured already").remedy(
                "End that capture first. Control calls work inside it as it is, and a finished \
                 graph can be inserted into it.",
            ));
        }
        let state = Mutex::new(State {
            frames: vec![Frame::default()],
            segment: None,
            kernels: FxHashMap::default(),
            kept: FxHashMap::with_capacity_and_hasher(14, FxBuildHasher),
            whole_at: (location.clone(), None),
        });
        let recorder = Arc::new(Self {
            stream: stream.clone(),
            state,
            first_error: OnceLock::new(),
            seen_kernels: Seen::default(),
            seen_memory: Seen::default(),
        });
        recorder.begin_segment().inspect_err(|_| recorder.discard_segment())?;
        OPEN.with_borrow_mut(|open| open.push(Rc::new(recorder.clone())));
        stream.device().shared().recorders.lock().push(recorder.clone());
        Ok(recorder)
    }

    pub fn finish(&self, location: &Location) -> Result<Program> {
        self.attempt(location, || {
            if self.state.lock().frames.len() > 1 {
                return Err(Error::capture("a capture cannot end inside one of its own bodies"));
            }
            let last = self.end_segment()?;
            let body = if self.state.lock().frames[0].cuts == 0 {
                Body::Plain(last)
            } else {
                self.add_segment(last)?;
                Body::Tree(std::mem::take(&mut self.state.lock().frames[0].items))
            };
            let kept = std::mem::take(&mut self.state.lock().kept);
            Ok(Program { body, kept })
        })
    }

    /// Takes the stream out of capture mode, whatever happened.
    pub fn close(self: &Arc<Self>) {
        self.discard_segment();
        self.stream.device().shared().recorders.lock().retain(|other| !Arc::ptr_eq(other, self));
        _ = OPEN.try_with(|open| open.borrow_mut().retain(|other| !Arc::ptr_eq(other, self)));
        if self.state.lock().frames.len() > 1 {
            self.first_error.get_or_init(|| Error::capture("the capture ended inside a body"));
        }
        release_deferred();
    }

    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Runs calls unless the recording has failed. Any failure comes back as the first one.
    #[inline]
    pub fn attempt<T>(&self, location: &Location, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        self.first_error()?;
        let value = calls().map_err(|error| self.fail(error, location, None))?;
        self.first_error().map(|()| value)
    }

    pub fn checkpoint(&self, label: &str, location: &Location) -> Result<()> {
        self.first_error()?;
        self.check_whole().map_err(|error| self.fail(error, location, Some(label)))?;
        self.state.lock().whole_at = (location.clone(), Some(label.into()));
        Ok(())
    }

    pub fn keep(&self, value: Kept) {
        self.state.lock().keep(value);
    }

    #[inline]
    pub fn keep_kernel(&self, kernel: &Kernel) {
        let function = kernel.0.function;
        if !self.seen_kernels.has(function.0) {
            let mut state = self.state.lock();
            state.kernels.entry(function).or_insert_with(|| kernel.clone());
            self.seen_kernels.add(function.0);
        }
    }

    #[inline]
    pub fn keep_memory(&self, memory: &Arc<Memory>) {
        let address = Arc::as_ptr(memory).addr();
        if !self.seen_memory.has(address) {
            self.keep(memory.clone());
            self.seen_memory.add(address);
        }
    }

    #[inline]
    fn first_error(&self) -> Result<()> {
        match self.first_error.get() {
            None => Ok(()),
            Some(error) => Err(error.clone()),
        }
    }

    #[cold]
    fn fail(&self, mut error: Error, location: &Location, checkpoint: Option<&str>) -> Error {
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
        let path = state.frames[1..].iter().map(|frame| frame.name.clone());
        let error = error.within(path).during("capture", location);
        self.first_error.get_or_init(|| error).clone()
    }
}

/// Segments and bodies.
impl Recorder {
    /// Records a construct, calling `body` for each of its arms.
    pub fn construct(&self, head: Head, body: &mut dyn FnMut(usize) -> Result<()>) -> Result<()> {
        let location = head.location.clone();
        self.attempt(&location, || {
            self.check_depth(1)?;
            self.cut(&location)?;
            let bodies = (0..head.arms()).map(|arm| self.body(&head, || body(arm)));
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

    fn body(&self, head: &Head, record: impl FnOnce() -> Result<()>) -> Result<Vec<Item>> {
        /// Closes the frame also when a panic, which the caller may catch, passes through.
        struct Open<'a> {
            recorder: &'a Recorder,
            /// The control call, until its body has returned.
            inside: Option<&'a Location>,
        }
        impl Drop for Open<'_> {
            fn drop(&mut self) {
                if let Some(location) = self.inside {
                    self.recorder.fail(Error::capture("the body panicked"), location, None);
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
            let items = std::mem::take(&mut self.state.lock().frame().items);
            if items.is_empty() && head.limits().is_some_and(|limits| limits.cap.is_none()) {
                let cause = "the loop has no cap and its body is empty, so it could never end";
                return Err(Error::invalid(cause).remedy(
                    "Check that the body enqueues its work on the stream being captured.",
                ));
            }
            Ok(items)
        })
    }

    fn check_depth(&self, further: usize) -> Result<()> {
        check_depth(self.state.lock().frames.len() - 1 + further)
    }

    fn push(&self, items: impl IntoIterator<Item = Item>) {
        self.state.lock().frame().items.extend(items);
    }

    /// Ends the current segment and begins the next.
    fn cut(&self, location: &Location) -> Result<()> {
        let ended = self.end_segment().and_then(|recorded| self.add_segment(recorded));
        // Also after a failure: a caller that ignores it must not have its work run for real.
        let begun = if self.state.lock().segment.is_none() { self.begin_segment() } else { Ok(()) };
        ended.and(begun)?;
        self.state.lock().whole_at = (location.clone(), None);
        Ok(())
    }

    fn add_segment(&self, recorded: Arc<Recorded>) -> Result<()> {
        self.push(recorded.items()?);
        self.state.lock().frame().cuts += 1;
        Ok(())
    }

    fn begin_segment(&self) -> Result<()> {
        let (driver, raw) = (self.stream.device().driver(), self.stream.raw());
        driver.capture_begin(raw, CaptureMode::ThreadLocal)?;
        self.state.lock().segment = Some(Capturing { id: None });
        if let CaptureState::Active { id, .. } = driver.capture_state(raw)? {
            self.state.lock().segment = Some(Capturing { id: Some(id) });
        }
        Ok(())
    }

    fn check_whole(&self) -> Result<()> {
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

    fn end_segment(&self) -> Result<Arc<Recorded>> {
        self.check_whole()?;
        self.take_segment().map(Arc::new)
    }

    fn take_segment(&self) -> Result<Recorded> {
        let device = self.stream.device();
        self.state.lock().segment = None;
        let graph = Owned::new(device, device.driver().capture_end(self.stream.raw())?);
        let mut state = self.state.lock();
        self.seen_kernels.clear();
        Ok(Recorded { graph, kernels: std::mem::take(&mut state.kernels) })
    }

    fn discard_segment(&self) {
        if self.state.lock().segment.is_none() {
            return;
        }
        let ended = self.take_segment();
        // A recording that failed or was abandoned may well be broken, or have a fork open.
        let expected = [Failure::CaptureInvalidated, Failure::CaptureUnjoined].map(Some);
        if !ended.as_ref().is_err_and(|error| expected.contains(&error.failure())) {
            self.stream.device().note_background(ended);
        }
    }
}

impl State {
    fn frame(&mut self) -> &mut Frame {
        let last = self.frames.len() - 1;
        &mut self.frames[last]
    }

    fn keep(&mut self, value: Kept) {
        self.kept.entry(Arc::as_ptr(&value).addr()).or_insert(value);
    }
}

pub(super) fn check_depth(depth: usize) -> Result<()> {
    if depth <= MAX_DEPTH {
        return Ok(());
    }
    Err(Error::invalid(format!("loops and branches nest {MAX_DEPTH} deep at most"))
        .remedy("Use one switch in place of a chain of if-else."))
}
