//! Recording: in one call with a body, or between a begin and an end.

use std::cell::RefCell;
use std::ffi::{c_char, c_void};

use graphloop::internal::{self, Captured};
use graphloop::{Capture, ErrorKind, Stream, Update};

use crate::arguments::{Text, put};
use crate::call::{Failure, Result, call, graphloop_status};
use crate::control::{graphloop_body, required};
use crate::device::graphloop_stream;
use crate::graph::graphloop_graph;
use crate::handles::{Object, create, get};
use crate::options::{graphloop_options, options_or_default};

struct Open {
    handle: *const graphloop_stream,
    stream: Stream,
    capture: Capture,
}

thread_local! {
    /// The captures that this thread began. Those that it leaves open end with it.
    static OPEN: RefCell<Vec<Open>> = const { RefCell::new(Vec::new()) };
}

fn take(is_it: impl Fn(&Open) -> bool) -> Option<Capture> {
    let take = |open: &RefCell<Vec<Open>>| {
        let index = open.borrow().iter().position(is_it)?;
        Some(open.borrow_mut().remove(index))
    };
    Some(OPEN.try_with(take).ok()??.capture)
}

pub(crate) fn discard_capture(handle: *const graphloop_stream) {
    take(|open| open.handle == handle);
}

/// This thread's capture of a stream, or `None` if nobody is capturing it.
fn end(stream: *const graphloop_stream) -> Result<Option<Capture>> {
    let stream = &get(stream)?.0;
    let is_it = |open: &Open| {
        open.stream.as_raw() == stream.as_raw() && open.stream.device() == stream.device()
    };
    if let Some(capture) = take(is_it) {
        return Ok(Some(capture));
    }
    let cause = match internal::captured(stream)? {
        Captured::No => return Ok(None),
        Captured::ByUs => "this capture has a body, and ends when that returns",
        Captured::ByOthers => {
            "the capture was begun by another thread, on another stream or by other code\n  \
             End it on the thread and the stream that began it."
        }
    };
    Err(Failure::Bare(ErrorKind::Capture, cause.into()))
}

fn end_open(stream: *const graphloop_stream) -> Result<Capture> {
    let cause = "the stream is not being captured\n  Call graphloop_capture_begin first.";
    end(stream)?.ok_or_else(|| Failure::Bare(ErrorKind::Capture, cause.into()))
}

fn reason(graph: &Object<graphloop_graph>, update: &Update) -> *const c_char {
    graph.text_or_null(if let Update::Rebuilt(why) = update { Some(why) } else { None })
}

/// Records all that `body` enqueues on the stream, through any library, and builds a graph. It fails
/// with the first error of the recording, even if `body` ignored it. The stream is usable afterwards.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_capture(
    stream: *mut graphloop_stream,
    options: *const graphloop_options,
    body: graphloop_body,
    user: *mut c_void,
    out: Option<&mut *mut graphloop_graph>,
) -> graphloop_status {
    call(|| {
        create(out, || {
            let (options, body) = (options_or_default(options)?, required(stream, body, user)?);
            Ok(graphloop_graph(get(stream)?.0.capture_with(&options, body)?))
        })
    })
}

/// Begins a recording, which belongs to this thread.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_capture_begin(
    stream: *mut graphloop_stream,
    options: *const graphloop_options,
) -> graphloop_status {
    call(|| {
        let (handle, stream) = (stream.cast_const(), get(stream)?.0.clone());
        let capture = stream.begin_capture(&options_or_default(options)?)?;
        OPEN.with_borrow_mut(|open| open.push(Open { handle, stream, capture }));
        Ok(())
    })
}

/// Ends this thread's recording, whatever the result, and builds its graph. It fails with the first
/// error since the begin, so the calls in between need no checks.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_capture_end(
    stream: *mut graphloop_stream,
    out: Option<&mut *mut graphloop_graph>,
) -> graphloop_status {
    call(|| {
        let capture = end_open(stream);
        create(out, || Ok(graphloop_graph(capture?.finish()?)))
    })
}

/// As `graphloop_capture_end`, but the recording becomes the new work of `graph`, as in
/// `graphloop_graph_update`.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_capture_end_update(
    stream: *mut graphloop_stream,
    graph: *mut graphloop_graph,
    rebuilt_because: Option<&mut *const c_char>,
) -> graphloop_status {
    call(|| {
        let (capture, graph) = (end_open(stream)?, get(graph)?);
        put(rebuilt_because, reason(&graph, &capture.finish_update(&graph.0)?));
        Ok(())
    })
}

/// Discards this thread's recording, and does nothing if the stream is not being captured.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_capture_discard(stream: *mut graphloop_stream) -> graphloop_status {
    call(|| end(stream).map(drop))
}

/// Records `body` as a graph's new work. `rebuilt_because` gets NULL if that was done in place.
/// Launches under way keep the old work. After a failure the old work still runs or, if the driver
/// failed part-way, launches are refused until an update succeeds.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_graph_update(
    graph: *mut graphloop_graph,
    stream: *mut graphloop_stream,
    body: graphloop_body,
    user: *mut c_void,
    rebuilt_because: Option<&mut *const c_char>,
) -> graphloop_status {
    call(|| {
        let graph = get(graph)?;
        let update = graph.0.update(&get(stream)?.0, required(stream, body, user)?)?;
        put(rebuilt_because, reason(&graph, &update));
        Ok(())
    })
}

/// Makes a finished graph, as it is now, part of the capture. Outside a capture it is launched.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_insert(
    stream: *mut graphloop_stream,
    graph: *const graphloop_graph,
) -> graphloop_status {
    call(|| Ok(get(stream)?.0.insert(&get(graph)?.0)?))
}

/// Fails if other code has broken the capture since the last call to this library, and names this
/// point in the error. Outside a capture it does nothing.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_checkpoint(
    stream: *mut graphloop_stream,
    label: Text,
) -> graphloop_status {
    call(|| Ok(get(stream)?.0.checkpoint(label.or("", "label")?)?))
}

/// Runs `body` for real, with every body of every control call in it run exactly once. Libraries
/// thus load their modules and take their workspaces before a capture. Reset your data afterwards.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_warm_up(
    stream: *mut graphloop_stream,
    body: graphloop_body,
    user: *mut c_void,
) -> graphloop_status {
    call(|| Ok(get(stream)?.0.warm_up(required(stream, body, user)?)?))
}
