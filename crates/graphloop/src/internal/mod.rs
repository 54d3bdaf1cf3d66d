//! What the project's own bindings need beyond the public interface.
//!
//! Nothing here is part of that interface: it may change in any release.

pub mod fused;
pub mod testing;

use std::any::Any;
use std::sync::Arc;

use bytemuck::Pod;
pub use graphloop_driver as driver;
use graphloop_driver::control::Span;
use graphloop_driver::{CaptureState, Driver};

pub use crate::assemble::{Part, assemble};
pub use crate::capture::Again;
use crate::capture::{Recorder, foreign};
pub use crate::condition::Origin;
pub use crate::device::Allocations;
pub use crate::device::interruptibly;
use crate::device::recording;
pub use crate::device::{Assemble, Assembler, Finder, Foreign, Registration};
use crate::location::Location;
pub use crate::program::words_in_graph;
pub use crate::run::Enqueue;
use crate::{Buffer, Device, Error, ErrorKind, Graph, LaunchOptions, Options, Result, Run, Stream};

/// A device over any implementation of the driver trait.
pub fn device_from_driver(driver: Arc<dyn Driver>) -> Device {
    Device::from_driver(driver)
}

/// A device's driver.
///
/// # Safety
///
/// The caller keeps the promises that the driver crate states.
pub unsafe fn driver_of(device: &Device) -> Arc<dyn Driver> {
    device.driver().clone()
}

/// Runs `work` with `file:line` as the caller of every library call in it.
pub fn with_location<T>(file: &str, line: u32, work: impl FnOnce() -> T) -> T {
    Location { file: file.to_owned().into(), line }.scope(work)
}

/// An error of a binding's own. As with any other, this thread's capture fails with it.
#[track_caller]
pub fn fail(kind: ErrorKind, action: &'static str, cause: String) -> Error {
    let failed = recording::blame(action, &Location::caller(), || Err(Error::new(kind, cause)));
    failed.unwrap_or_else(|error| error)
}

/// A buffer whose address is taken to be the device's without asking the driver: host arrays on
/// the cpu backend.
///
/// # Safety
///
/// As [`Buffer::from_raw`], and the device's kernels can use the address.
pub unsafe fn vouched_buffer<T: Pod>(
    device: &Device,
    address: u64,
    len: usize,
    owner: impl Any + Send + Sync,
) -> Buffer<T> {
    Buffer::wrap(device, address, len, true, Box::new(owner))
}

/// Enqueues many copies, for less of the host's time than [`Stream::copy`] takes.
///
/// # Safety
///
/// The device can use the memory until the copies have ended, and none writes what another uses.
#[track_caller]
pub unsafe fn copy_spans(stream: &Stream, spans: impl Iterator<Item = Span>) -> Result<()> {
    stream.copy_spans(spans)
}

/// Memory with no contents yet, for another library's allocator. Unlike [`Stream::zeros`], it can
/// be had during a capture.
pub fn allocate(device: &Device, bytes: usize) -> Result<Buffer<u8>> {
    device.relaxed(|| Buffer::allocate(device, bytes))
}

/// Makes these blocks the allocations of what is recorded on a stream from now on. They may be added
/// until the recording ends. Outside a recording it does nothing.
pub fn bound_by(stream: &Stream, allocations: &Arc<Allocations>) -> Result<()> {
    recording::of(stream)?.inspect(|recording| recording.bound_by(allocations));
    Ok(())
}

/// The same memory as elements of another type.
pub fn cast<T: Pod, U: Pod>(buffer: &Buffer<T>) -> Buffer<U> {
    buffer.cast()
}

/// The counts under the names that the bindings give them.
pub fn counts_by_name(live: crate::testing::Resources) -> [(&'static str, usize); 9] {
    [
        ("device_allocations", live.device_allocations),
        ("device_bytes", live.device_bytes),
        ("pinned_allocations", live.pinned_allocations),
        ("streams", live.streams),
        ("events", live.events),
        ("modules", live.modules),
        ("graphs", live.graphs),
        ("executables", live.executables),
        ("captures", live.captures),
    ]
}

/// A kernel argument whose size is only known at run time.
#[derive(Debug)]
pub struct BytesArg<'a>(pub &'a [u8]);

impl crate::Arg for BytesArg<'_> {}
impl crate::device::Passed for BytesArg<'_> {
    fn bytes(&self) -> &[u8] {
        self.0
    }
}

/// Who is capturing a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Captured {
    /// Nobody.
    No,
    /// This library, on this thread.
    ByUs,
    /// Other code.
    ByOthers,
}

/// Says who is capturing a stream.
pub fn captured(stream: &Stream) -> Result<Captured> {
    if Recorder::begun_on(stream).is_some() {
        return Ok(Captured::ByUs);
    }
    let idle = stream.device().driver().capture_state(stream.raw())? == CaptureState::Idle;
    Ok(if idle { Captured::No } else { Captured::ByOthers })
}

/// Records `body` and adds it to the capture that other code began on `outer`: on `side` if there
/// is one, and otherwise on `outer`, whose capture is ended meanwhile and resumed under a new id.
/// `may_upload` is false if that code is known never to upload its graph before a launch.
#[track_caller]
pub fn embed(
    outer: &Stream,
    side: Option<&Stream>,
    may_upload: bool,
    options: &Options,
    mut body: impl FnMut(&Stream) -> Result<()>,
) -> Result<()> {
    foreign::embed(outer, side, may_upload, options, &Location::caller(), &mut body)
}

/// Launches a graph, with each of its pieces enqueued through `enqueue`.
#[track_caller]
pub fn launch_through(
    graph: &Graph,
    stream: &Stream,
    options: &LaunchOptions,
    enqueue: Enqueue<'_>,
) -> Result<Run> {
    graph.launch_through(stream, options, enqueue)
}

/// Drops `value` once the graph's launches so far have ended.
pub fn retire(graph: &Graph, value: impl Send + 'static) {
    graph.retire(value);
}

/// Makes calls that wait for the whole device, such as a free, unless a launch is under way. None
/// begins meanwhile.
pub fn if_idle<T>(device: &Device, calls: impl FnOnce() -> T) -> Option<T> {
    device.check_process().ok().and_then(|()| device.gap()).map(|_gap| calls())
}

/// Tells a condition where its scalars lie, so that a loop can find that its body never writes them.
pub fn with_origins(mut condition: crate::Condition, origins: Vec<Origin>) -> crate::Condition {
    condition.origins = origins;
    condition
}

/// Whether this thread's capture of `stream` records each loop's body twice.
pub fn checks_loops(stream: &Stream) -> bool {
    Recorder::begun_on(stream).is_some_and(|recording| recording.checks_loops())
}

/// Tells that capture of memory which the open bodies have allocated, and which may therefore lie
/// elsewhere in another recording of them.
pub fn add_temporaries(stream: &Stream, ranges: impl Iterator<Item = std::ops::Range<u64>>) {
    if let Some(recording) = Recorder::begun_on(stream) {
        recording.add_temporaries(ranges);
    }
}

/// During the second or a later recording of a checked loop's body, asks for one more.
pub fn record_again(stream: &Stream, again: Again) {
    if let Some(recording) = Recorder::begun_on(stream) {
        recording.record_again(again);
    }
}

/// Lets this thread's capture of `stream` have uploads from pageable memory, which read it at each
/// launch. That is for a capture that stands in for another library's, and must mean what that does.
pub fn allow_pageable_uploads(stream: &Stream) {
    Recorder::begun_on(stream).inspect(|recording| recording.allow_pageable_uploads());
}

/// Puts the work that `record` enqueues before all that the innermost body of this thread's capture
/// of `stream` has so far.
#[track_caller]
pub fn record_at_start(stream: &Stream, record: impl FnOnce() -> Result<()>) -> Result<()> {
    let (location, recording) = (Location::caller(), Recorder::begun_on(stream));
    let recording = recording.ok_or_else(|| Error::capture("the stream is not being captured"))?;
    recording.attempt(&location, || recording.prepend(&location, record))
}
