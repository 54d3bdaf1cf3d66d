//! What the cuda and hip backends have in common.
//!
//! Each has a table `api` of its driver's calls, a method `check` that turns a result code into an
//! error, and a method `enter` that makes its device current for as long as the result lives.

mod arguments;
pub(crate) mod declare;
mod image;
mod methods;
mod retain;

use std::collections::HashMap;
use std::ffi::{CString, OsString};
use std::ptr::null_mut;

use libloading::Library;

pub(crate) use arguments::{ArgumentPointers, point_to, read_arguments};
pub(crate) use image::AlignedImage;
pub(crate) use methods::shared_methods;
pub(crate) use retain::Reaper;

use crate::control::Builtin;
use crate::{
    CaptureMode, Driver, DriverError, Edge, EdgeData, Failure, Image, Node, NodeKind, RawFunction,
    RawNode, Result, Topology,
};

/// Calls `$name` of the backend's table and checks its result. `optional` is for a call that older
/// drivers lack.
macro_rules! call {
    ($this:expr, optional $name:ident($($argument:expr),* $(,)?)) => {
        match $this.api.$name {
            Some(function) => {
                // SAFETY: as below.
                let code = unsafe { function($($argument),*) };
                $this.check(stringify!($name), code)
            }
            None => Err($crate::gpu::unsupported(stringify!($name), "this driver lacks the call")),
        }
    };
    ($this:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $this.check(stringify!($name), $crate::gpu::code!($this, $name($($argument),*)))
    };
}

/// Calls `$name` of the backend's table, and gives its result unchecked.
macro_rules! code {
    ($this:expr, $name:ident($($argument:expr),* $(,)?)) => {{
        // SAFETY: the signature is the header's. Whoever opened the driver vouches for handles and
        // addresses, and every other pointer is to a local that outlives the call.
        unsafe { ($this.api.$name)($($argument),*) }
    }};
}

pub(crate) use {call, code};

/// Every [`Builtin`] of one module, by discriminant.
pub(crate) type Builtins = [RawFunction; Builtin::ALL.len()];

/// An error that no driver call gave.
pub(crate) fn refusal(
    call: &'static str,
    failure: Failure,
    name: &str,
    detail: impl Into<String>,
) -> DriverError {
    DriverError {
        call,
        code: 0,
        name: name.into(),
        failure,
        detail: Some(detail.into()),
        node: None,
    }
}

pub(crate) fn unsupported(call: &'static str, detail: impl Into<String>) -> DriverError {
    refusal(call, Failure::NotSupported, "not supported", detail)
}

pub(crate) fn missing_symbol(symbol: &'static str, library: &str) -> DriverError {
    let detail = format!("{library} has no {symbol}");
    refusal(symbol, Failure::DriverTooOld, "missing symbol", detail)
}

/// Adds a log or a reason to an error, unless it is blank.
pub(crate) fn explained(error: DriverError, detail: &str) -> DriverError {
    let detail = detail.trim();
    DriverError { detail: (!detail.is_empty()).then(|| detail.to_owned()), ..error }
}

/// Loads the library that `variable` names, or else the first of `names` that loads. It is never
/// unloaded, since its threads and exit handlers outlive any use of it.
pub(crate) fn load_library(variable: &str, names: &[String]) -> Result<&'static Library> {
    let candidates = match std::env::var_os(variable).filter(|path| !path.is_empty()) {
        Some(path) => vec![path],
        None => names.iter().map(OsString::from).collect(),
    };
    let mut first = None;
    for candidate in candidates {
        // SAFETY: the library is the vendor's driver, or one that the user chose to stand for it.
        match unsafe { Library::new(&candidate) } {
            Ok(library) => return Ok(Box::leak(Box::new(library))),
            Err(error) => first = first.or(Some(error.to_string())),
        }
    }
    let detail = format!("{}; {variable} sets the path", first.unwrap_or_default());
    Err(refusal("dlopen", Failure::NoDriver, "cannot load the library", detail))
}

/// The address of a library's symbol.
pub(crate) fn symbol(library: &Library, name: &str) -> Option<usize> {
    // SAFETY: the address is only returned, as an integer.
    let address = unsafe { library.get::<usize>(name.as_bytes()) };
    address.ok().map(|address| *address).filter(|&address| address != 0)
}

/// The name of a kernel or a global, for the driver.
pub(crate) fn c_name(call: &'static str, name: &str) -> Result<CString> {
    CString::new(name)
        .map_err(|_| refusal(call, Failure::NotFound, "invalid name", "it holds a NUL byte"))
}

/// The text that a driver wrote into a buffer.
pub(crate) fn text(buffer: &[u8]) -> String {
    String::from_utf8_lossy(buffer.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

/// Copies an array that the driver owns.
///
/// # Safety
///
/// `items` is null, or points to `count` values.
pub(crate) unsafe fn copied<T: Copy>(items: *const T, count: usize) -> Vec<T> {
    if items.is_null() {
        return Vec::new();
    }
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(items, count) }.to_vec()
}

/// Loads a module that holds every [`Builtin`], also while a capture is under way.
pub(crate) fn load_builtins(driver: &impl Driver, image: Image<'_>) -> Result<Builtins> {
    relaxed(driver, || {
        let module = driver.module_load(image)?;
        let mut functions = [RawFunction(0); Builtin::ALL.len()];
        for kernel in Builtin::ALL {
            functions[kernel as usize] = driver
                .module_function(module, kernel.name())
                .inspect_err(|_| drop(driver.module_unload(module)))?;
        }
        Ok(functions)
    })
}

/// Describes each node, and turns the ends of each edge into indices.
pub(crate) fn topology(
    nodes: Vec<RawNode>,
    edges: Vec<(RawNode, RawNode, EdgeData)>,
    mut describe: impl FnMut(RawNode) -> Result<NodeKind>,
) -> Result<Topology> {
    let indices: HashMap<RawNode, usize> = nodes.iter().copied().zip(0..).collect();
    let index = |node| {
        indices.get(&node).copied().ok_or_else(|| {
            refusal("graph_topology", Failure::Other, "stray edge", "the graph changed while read")
        })
    };
    let edge = |(from, to, data)| Ok(Edge { from: index(from)?, to: index(to)?, data });
    let node = |raw| Ok(Node { raw, kind: describe(raw)? });
    Ok(Topology {
        edges: edges.into_iter().map(edge).collect::<Result<_>>()?,
        nodes: nodes.into_iter().map(node).collect::<Result<_>>()?,
    })
}

/// A slice's pointer, or null if it is empty: drivers refuse a pointer that comes with no count.
pub(crate) fn first<T>(items: &[T]) -> *const T {
    if items.is_empty() { std::ptr::null() } else { items.as_ptr() }
}

/// Runs `work` where no capture forbids this thread's calls.
pub(crate) fn relaxed<T>(driver: &impl Driver, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let mode = driver.swap_capture_mode(CaptureMode::Relaxed)?;
    let result = work();
    let restored = driver.swap_capture_mode(mode);
    result.and_then(|value| restored.map(|_| value))
}

pub(crate) fn check_ordinal(call: &'static str, ordinal: usize, count: usize) -> Result<()> {
    if ordinal < count {
        return Ok(());
    }
    let detail = format!("device {ordinal} was asked for, and the driver has {count}");
    Err(refusal(call, Failure::NoDevice, "no such device", detail))
}

/// Lists nodes through a call that counts them when given null.
pub(crate) fn nodes(list: impl Fn(*mut RawNode, *mut usize) -> Result<()>) -> Result<Vec<RawNode>> {
    let mut count = 0;
    list(null_mut(), &mut count)?;
    let mut nodes = vec![RawNode(0); count];
    if count > 0 {
        list(nodes.as_mut_ptr(), &mut count)?;
    }
    nodes.truncate(count);
    Ok(nodes)
}

/// Lists edges through a call that counts them when given nulls, and need not write their data.
pub(crate) fn edges(
    list: impl Fn(*mut RawNode, *mut RawNode, *mut EdgeData, *mut usize) -> Result<()>,
) -> Result<Vec<(RawNode, RawNode, EdgeData)>> {
    let mut count = 0;
    list(null_mut(), null_mut(), null_mut(), &mut count)?;
    let (mut from, mut to) = (vec![RawNode(0); count], vec![RawNode(0); count]);
    let mut data = vec![EdgeData::default(); count];
    if count > 0 {
        list(from.as_mut_ptr(), to.as_mut_ptr(), data.as_mut_ptr(), &mut count)?;
    }
    Ok(from.into_iter().zip(to).zip(data).take(count).map(|((a, b), data)| (a, b, data)).collect())
}

pub(crate) fn cannot_copy(node_type: i32) -> DriverError {
    unsupported("add_node", format!("a node of type {node_type} cannot be copied"))
}
