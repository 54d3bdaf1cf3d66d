//! The tensors of the `candle` crate.
//!
//! [`capture`] records ordinary tensor operations with their loops and branches, and adopts candle's
//! kernels. [`buffer`] makes a tensor a condition. A loop's state is written in place, with
//! `Var::set` or `Tensor::slice_set`.
//!
//! ```no_run
//! use candle_core::{Device, Var};
//! use graphloop::Loop;
//! use graphloop::candle::{buffer, capture};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let device = Device::new_cuda(0)?;
//! let x = Var::new(1f32, &device)?;
//!
//! let graph = capture(&device, |s| {
//!     x.set(&x.ones_like()?)?;
//!     let small = buffer::<f32>(&x)?.less(1000.0);
//!     s.while_loop("double", small, Loop::capped(64), |_| Ok(x.set(&(x.as_tensor() * 2.0)?)?))?;
//!     Ok(())
//! })?;
//! graph.launch()?.wait()?;
//! assert_eq!(x.to_scalar::<f32>()?, 1024.0);
//! # Ok(()) }
//! ```
//!
//! This feature turns on candle's `cuda`, whose build needs the CUDA toolkit. It is for candle 0.11.

mod adoption;

use std::fmt;
use std::marker::PhantomData;

use ::cudarc::driver::DevicePtr;
use bytemuck::Pod;
use candle_core::cuda::CudaDType;
use candle_core::{CudaDevice, Storage, Tensor};

use crate::capture::Recorder;
use crate::device::{Borrowed, recording};
use crate::location::Location;
use crate::program::{Item, constructs, segments};
use crate::{Buffer, Diagram, Error, LaunchOptions, Options, Plan, Result, Run, Stream};
use adoption::Adoption;

const IN_PLACE: &str = "A body may drop only the tensors that it made. Do not replace one from \
    before the capture: write it in place, with Var::set or Tensor::slice_set.";

/// So that `?` works on candle's results in a body.
impl From<candle_core::Error> for Error {
    fn from(error: candle_core::Error) -> Self {
        Self::other(error)
    }
}

fn on_cuda(device: &candle_core::Device) -> Result<&CudaDevice> {
    let elsewhere =
        || Error::invalid(format!("candle's {:?} is no CUDA device", device.location()));
    device.as_cuda_device().map_err(|_| elsewhere().remedy("Use Device::new_cuda."))
}

/// The stream on which a device of candle's works. Control calls on it run directly, so that a body
/// can be tried without a graph.
///
/// # Errors
///
/// If it is no CUDA device.
#[track_caller]
pub fn stream(device: &candle_core::Device) -> Result<Stream> {
    let theirs = recording::blame("importing a stream", &Location::caller(), || on_cuda(device))?;
    Stream::from_cudarc(&theirs.cuda_stream())
}

/// A contiguous tensor's elements, without a copy. One of one element can be a condition.
///
/// The buffer keeps the tensor alive, but a graph does not: see [`Graph`].
///
/// # Errors
///
/// If the tensor is not on a CUDA device, is not contiguous, or has elements of another type.
#[track_caller]
pub fn buffer<T: Pod + CudaDType>(tensor: &Tensor) -> Result<Buffer<T>> {
    let ours = stream(tensor.device())?;
    recording::blame("importing a tensor", &Location::caller(), || {
        let (storage, layout) = tensor.storage_and_layout();
        let (Storage::Cuda(storage), Some((start, end))) = (&*storage, layout.contiguous_offsets())
        else {
            return Err(Error::invalid("the tensor is not contiguous").remedy("Call contiguous()."));
        };
        let slice =
            storage.as_cuda_slice::<T>().map_err(|error| Error::invalid(error.to_string()))?;
        let address = slice.device_ptr(slice.stream()).0 + (start * size_of::<T>()) as u64;
        let owner = Borrowed { _owner: Box::new(tensor.detach()) };
        Ok(Buffer::wrap(ours.device(), address, end - start, true, Box::new(owner)))
    })
}

/// Runs `body` once to warm up, and then records it. The first run is real, with
/// [every body run once](Stream::warm_up), so set the program's state inside `body` or afterwards.
///
/// A tensor that a body makes must be dropped in that body.
///
/// # Errors
///
/// As [`Stream::capture`]. Also if `body` draws random numbers, or the device tracks its tensors with events, as one from
/// `Device::new_cuda_with_stream` does until `disable_event_tracking`.
#[track_caller]
pub fn capture<'a>(
    device: &candle_core::Device,
    body: impl FnMut(&Stream) -> Result<()> + 'a,
) -> Result<Graph<'a>> {
    capture_with(device, &Options::new(), body)
}

/// As [`capture`], with options. It warms up whatever they say.
///
/// # Errors
///
/// Also if the lowering that was asked for cannot be had.
#[track_caller]
pub fn capture_with<'a>(
    device: &candle_core::Device,
    options: &Options,
    mut body: impl FnMut(&Stream) -> Result<()> + 'a,
) -> Result<Graph<'a>> {
    let (location, stream) = (Location::caller(), stream(device)?);
    let theirs = on_cuda(device)?;
    let context = theirs.cuda_stream().context().clone();
    if context.is_managing_stream_synchronization() {
        let cause = "candle's device tracks its tensors with events, which break a capture";
        let remedy = "Make it with Device::new_cuda, or call its disable_event_tracking.";
        return Err(Error::capture(cause).remedy(remedy).during("capture", &location));
    }
    let adoption = Adoption::of(theirs, stream.device());
    // The warm-up puts shapes and constants on the device, and the recording finds them there.
    let _cached = theirs.enable_cuda_graph_htod_cache();
    let graph = stream.capture_with(&options.clone().warm_up(true), |s| {
        s.keep_alive(adoption.clone())?;
        // No tensor may then outlive the recording, even if there is no control call.
        Recorder::begun_on(s).map_or(Ok(()), |recorder| recorder.cut(&location))?;
        let outcome = body(s);
        // cudarc keeps the error of a tensor's drop for its next call.
        let dropped = context.check_err().map_err(|error| {
            Error::capture(format!("a tensor could not be freed: {error}")).remedy(IN_PLACE)
        });
        dropped.and(outcome)
    })?;
    if draws(graph.program().items()) {
        let cause = "random numbers were recorded: cuRAND counts its draws on the host, so a launch \
                     would not give those of the direct run";
        let remedy = "Draw them outside the capture, into a Var that the body reads.";
        return Err(Error::capture(cause).remedy(remedy).during("capture", &location));
    }
    Ok(Graph { graph, stream, _body: Box::new(body), _on_one_thread: PhantomData })
}

fn draws(items: &[Item]) -> bool {
    let mut names =
        segments(items).flat_map(|it| &it.nodes).filter_map(|it| it.kernel()?.name.as_ref());
    names.any(|name| name.contains("curand"))
        || constructs(items).flat_map(|construct| &construct.bodies).any(|body| draws(body))
}

type Body<'a> = dyn FnMut(&Stream) -> Result<()> + 'a;

/// Recorded work of candle's, ready to launch.
///
/// It holds its body, and so owns or borrows each tensor that the body does. It stays on the thread
/// that recorded it, since candle keeps the body's constants for that thread alone. It runs only on
/// candle's stream, since a tensor that is dropped is freed in the order of that stream.
pub struct Graph<'a> {
    graph: crate::Graph,
    stream: Stream,
    _body: Box<Body<'a>>,
    _on_one_thread: PhantomData<*const ()>,
}

impl Graph<'_> {
    /// Enqueues it on candle's stream, in order with the tensor operations before and after.
    ///
    /// # Errors
    ///
    /// As [`Graph::launch`](crate::Graph::launch).
    #[track_caller]
    pub fn launch(&self) -> Result<Run> {
        self.graph.launch(&self.stream)
    }

    /// As [`launch`](Self::launch), with a cancel handle or a timeout.
    ///
    /// # Errors
    ///
    /// As [`Graph::launch_with`](crate::Graph::launch_with).
    #[track_caller]
    pub fn launch_with(&self, options: &LaunchOptions) -> Result<Run> {
        self.graph.launch_with(&self.stream, options)
    }

    /// As [`Graph::explain`](crate::Graph::explain).
    pub fn explain(&self) -> Plan {
        self.graph.explain()
    }

    /// As [`Graph::schedule`](crate::Graph::schedule).
    pub fn schedule(&self) -> String {
        self.graph.schedule()
    }

    /// As [`Graph::diagram`](crate::Graph::diagram).
    pub fn diagram(&self) -> Diagram {
        self.graph.diagram()
    }

    /// As [`Graph::is_tuning`](crate::Graph::is_tuning).
    pub fn is_tuning(&self) -> bool {
        self.graph.is_tuning()
    }

    /// As [`Graph::pin`](crate::Graph::pin).
    pub fn pin(&self) {
        self.graph.pin();
    }
}

impl fmt::Debug for Graph<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.graph.fmt(f)
    }
}
