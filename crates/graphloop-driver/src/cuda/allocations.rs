//! Reads and adds the nodes that allocate and free.

use super::Cuda;
use super::sys::*;
use crate::gpu::{self, call};
use crate::parts::GraphMemory;
use crate::{
    Address, Allocation, DriverError, Failure, LeftAllocated, RawExec, RawGraph, RawNode, Result,
    codes,
};

/// As driver 580 has it. No call tells.
const CHUNK: u64 = 32 << 20;

impl Cuda {
    fn location(&self) -> CUmemLocation {
        CUmemLocation { r#type: CU_MEM_LOCATION_TYPE_DEVICE, id: self.info.ordinal as i32 }
    }
}

impl GraphMemory for Cuda {
    fn graph_allocates(&self, graph: RawGraph) -> Result<bool> {
        let _scope = self.enter()?;
        for node in gpu::nodes(|nodes, count| call!(self, cuGraphGetNodes(graph, nodes, count)))? {
            if let CU_GRAPH_NODE_TYPE_MEM_ALLOC | CU_GRAPH_NODE_TYPE_MEM_FREE =
                self.node_type(node)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn node_allocation(&self, node: RawNode) -> Result<Allocation> {
        let (_scope, mut params) = (self.enter()?, CUDA_MEM_ALLOC_NODE_PARAMS::default());
        call!(self, cuGraphMemAllocNodeGetParams(node, &mut params))?;
        // SAFETY: the node owns the list, which is null or has that many items.
        let access = unsafe { gpu::copied(params.accessDescs, params.accessDescCount) };
        let here = self.location();
        let is_here = |place: CUmemLocation| (place.r#type, place.id) == (here.r#type, here.id);
        let is_local = params.poolProps.allocType == CU_MEM_ALLOCATION_TYPE_PINNED
            && is_here(params.poolProps.location)
            && access.iter().all(|access| access.flags == 0 || is_here(access.location));
        Ok(Allocation { bytes: params.bytesize as u64, is_local, chunk: CHUNK })
    }

    fn add_allocation(
        &self,
        graph: RawGraph,
        after: &[RawNode],
        bytes: u64,
    ) -> Result<(RawNode, Address)> {
        let (_scope, mut node) = (self.enter()?, RawNode(0));
        let mut params =
            CUDA_MEM_ALLOC_NODE_PARAMS { bytesize: bytes as usize, ..Default::default() };
        params.poolProps.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
        params.poolProps.location = self.location();
        let (first, count) = (gpu::first(after), after.len());
        call!(self, cuGraphAddMemAllocNode(&mut node, graph, first, count, &mut params))?;
        Ok((node, params.dptr))
    }

    fn add_free(&self, graph: RawGraph, after: &[RawNode], address: Address) -> Result<RawNode> {
        let (_scope, mut node) = (self.enter()?, RawNode(0));
        let (first, count) = (gpu::first(after), after.len());
        call!(self, cuGraphAddMemFreeNode(&mut node, graph, first, count, address)).map(|()| node)
    }

    fn exec_disable_node(&self, exec: RawExec, node: RawNode) -> Result<()> {
        let _scope = self.enter()?;
        call!(self, cuGraphNodeSetEnabled(exec, node, 0)).map_err(|error| match error.code {
            // It has no code of its own for a node that cannot be disabled.
            codes::INVALID_VALUE => DriverError { failure: Failure::NotSupported, ..error },
            _ => error,
        })
    }

    fn free_graph_memory(&self, LeftAllocated(address): LeftAllocated) -> Result<()> {
        let (_scope, mut device) = (self.enter()?, 0);
        call!(self, cuMemFree(address))?;
        call!(self, cuCtxGetDevice(&mut device))?;
        call!(self, cuDeviceGraphMemTrim(device))
    }

    fn memory_available(&self) -> Result<u64> {
        let (_scope, mut free, mut total) = (self.enter()?, 0, 0);
        call!(self, cuMemGetInfo(&mut free, &mut total)).map(|()| free as u64)
    }
}
