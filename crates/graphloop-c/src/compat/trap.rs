//! What code that was built without the header is given, so that it fails and skips nothing.

use std::ffi::c_void;
use std::io::Write;

use graphloop_driver::{RawExec, RawGraph, RawNode, Result};

use super::runtime::{Runtime, Scratch, get};

/// A host node has no way to fail, and to return would leave the bodies silently undone.
extern "C" fn spring(_: *mut c_void) {
    _ = writeln!(
        std::io::stderr(),
        "graphloop: a graph with conditional nodes was launched by code that was built without \
         graphloop/cuda_compat.h. Compile that code with -include graphloop/cuda_compat.h."
    );
    std::process::abort();
}

fn trap(runtime: &Runtime) -> Result<Scratch<'_>> {
    let graph = runtime.new_graph()?;
    runtime.add_host(&mut RawNode(0), graph.1, spring).map(|()| graph)
}

/// Adds the stand-in for a conditional node: a child graph with a cycle, which the runtime will
/// hold and clone but not instantiate. Should one instantiate it anyway, the trap in it springs.
pub fn placeholder(runtime: &Runtime, graph: RawGraph, after: &[RawNode]) -> Result<RawNode> {
    let child = trap(runtime)?;
    let empty = || get(RawNode(0), |node| runtime.add_empty(node, child.1));
    let (one, other) = (empty()?, empty()?);
    runtime.add_edge(child.1, one, other)?;
    runtime.add_edge(child.1, other, one)?;
    runtime.new_child(graph, after, child.1)
}

/// Makes the executable that the user holds. It is the runtime's own, so it has a handle that no
/// other has, and answers the calls that the header does not take over.
pub fn token(runtime: &Runtime, flags: u64) -> Result<RawExec> {
    let graph = trap(runtime)?;
    get(RawExec(0), |exec| runtime.instantiate(exec, graph.1, flags))
}
