//! The driver that forwards each call, after asking whether it should fail.

use std::any::Any;
use std::cell::Cell;
use std::sync::Arc;

use super::{AddNode, Resource, Shared};
use crate::calls::{driver_calls, each_call};
use crate::control::Builtin;
use crate::*;

thread_local! {
    /// The capture mode that this thread had before it swapped it for another.
    static USUAL_MODE: Cell<Option<CaptureMode>> = const { Cell::new(None) };
    static CALLS_OPEN: Cell<usize> = const { Cell::new(0) };
}

/// Whether this thread is inside a call of a wrapped driver. A test's allocator can thus tell the
/// library's allocations from those of the cpu backend.
pub fn is_in_call() -> bool {
    CALLS_OPEN.get() > 0
}

struct InCall;

impl InCall {
    fn enter() -> Self {
        CALLS_OPEN.set(CALLS_OPEN.get() + 1);
        Self
    }
}

impl Drop for InCall {
    fn drop(&mut self) {
        CALLS_OPEN.set(CALLS_OPEN.get() - 1);
    }
}

pub(super) struct Wrapper {
    pub inner: Arc<dyn Driver>,
    pub info: DeviceInfo,
    pub shared: Arc<Shared>,
    pub add_node: Option<Box<AddNode>>,
}

macro_rules! method {
    ($class:ident $call:literal $name:ident($($arg:ident: $type:ty),*) -> $output:ty) => {
        fn $name(&self, $($arg: $type),*) -> Result<$output> {
            let _in_call = InCall::enter();
            method!(@$class self, self.shared.admit($call), $name($($arg),*))
        }
    };
    (@plain $this:expr, $verdict:expr, $name:ident $args:tt) => {
        $verdict.and_then(|()| $this.inner.$name $args)
    };
    (@adds $this:expr, $verdict:expr, $name:ident($($arg:ident),*)) => {
        $verdict.and_then(|()| match &$this.add_node {
            Some(instead) => instead(&*$this.inner, $($arg),*),
            None => $this.inner.$name($($arg),*),
        })
    };
    (@creates $this:expr, $verdict:expr, $name:ident $args:tt) => {
        $verdict.and_then(|()| Books($this, Ok(())).$name $args)
    };
    (@$class:ident $this:expr, $verdict:expr, $name:ident $args:tt) => {
        Books($this, $verdict).$name $args
    };
}

macro_rules! parts_of_inner {
    ($($part:ident $(by $get:ident)? {$($rows:tt)*})*) => {$($(
        fn $get(&self) -> Option<&dyn parts::$part> {
            self.inner.$get().and(Some(self))
        }
    )?)*};
}

impl Driver for Wrapper {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    driver_calls!(parts_of_inner);
}

driver_calls!(each_call(Wrapper, method));

/// One call that changes the ledger, with the error that is injected into it, if any.
struct Books<'a>(&'a Wrapper, Result<()>);

macro_rules! pairs {
    ($($kind:ident($handle:ty): $create:ident($($arg:ident: $type:ty),*), $release:ident;)*) => {$(
        fn $create(self, $($arg: $type),*) -> Result<$handle> {
            self.0.inner.$create($($arg),*).inspect(|made| self.enter(Resource::$kind(*made), 0))
        }

        fn $release(self, handle: $handle) -> Result<()> {
            self.release(Resource::$kind(handle), |inner| inner.$release(handle))
        }
    )*};
}

fn capture_on(stream: RawStream) -> Resource {
    Resource::Capture(
        stream,
        (stream == RawStream::PER_THREAD).then(|| std::thread::current().id()),
    )
}

impl Books<'_> {
    fn enter(&self, resource: Resource, note: usize) {
        self.0.shared.ledger.lock().insert(resource, note);
    }

    fn strike(&self, resource: Resource) -> Option<usize> {
        self.0.shared.ledger.lock().remove(&resource)
    }

    fn release(
        self,
        resource: Resource,
        call: impl FnOnce(&dyn Driver) -> Result<()>,
    ) -> Result<()> {
        // Struck out first, since another thread may get the same handle once it is released.
        let note = self.strike(resource);
        let outcome = call(&*self.0.inner);
        if let (Some(note), Err(error)) = (note, &outcome)
            && error.failure != Failure::ContextLost
        {
            self.enter(resource, note);
        }
        self.1.and(outcome)
    }

    pairs! {
        Stream(RawStream): stream_create(), stream_destroy;
        Event(RawEvent): event_create(timed: bool), event_destroy;
        Module(RawModule): module_load(image: Image<'_>), module_unload;
        Graph(RawGraph): graph_create(), graph_destroy;
        Exec(RawExec): instantiate(graph: RawGraph), exec_destroy;
    }

    fn alloc(self, bytes: usize) -> Result<Address> {
        self.0.inner.alloc(bytes).inspect(|address| self.enter(Resource::Memory(*address), bytes))
    }

    fn free(self, address: Address) -> Result<()> {
        self.release(Resource::Memory(address), |inner| inner.free(address))
    }

    fn alloc_pinned(self, bytes: usize) -> Result<Pinned> {
        let memory = self.0.inner.alloc_pinned(bytes)?;
        self.enter(Resource::Pinned(memory.device), 0);
        Ok(memory)
    }

    fn free_pinned(self, memory: Pinned) -> Result<()> {
        self.release(Resource::Pinned(memory.device), |inner| inner.free_pinned(memory))
    }

    fn alloc_async(self, stream: RawStream, bytes: usize) -> Result<Address> {
        let runs = self.0.inner.capture_state(stream)? == CaptureState::Idle;
        let address = self.0.inner.alloc_async(stream, bytes)?;
        if runs {
            self.enter(Resource::Memory(address), bytes);
        }
        Ok(address)
    }

    fn free_async(self, stream: RawStream, address: Address) -> Result<()> {
        self.release(Resource::Memory(address), |inner| inner.free_async(stream, address))
    }

    fn free_graph_memory(self, memory: LeftAllocated) -> Result<()> {
        self.release(Resource::Memory(memory.0), |inner| inner.free_graph_memory(memory))
    }

    fn capture_begin(self, stream: RawStream, mode: CaptureMode) -> Result<()> {
        self.0.inner.capture_begin(stream, mode).map(|()| self.enter(capture_on(stream), 0))
    }

    fn capture_resume(
        self,
        stream: RawStream,
        graph: RawGraph,
        after: &[Dependency],
        mode: CaptureMode,
    ) -> Result<()> {
        self.0.inner.capture_resume(stream, graph, after, mode)?;
        // Other code's graph makes it their capture, which they end out of our sight.
        if self.0.shared.ledger.lock().contains_key(&Resource::Graph(graph)) {
            self.enter(capture_on(stream), graph.0);
        }
        Ok(())
    }

    fn capture_end(self, stream: RawStream) -> Result<RawGraph> {
        let ours = self.strike(capture_on(stream));
        if let Some(resumed) = ours.filter(|graph| *graph != 0) {
            self.strike(Resource::Graph(RawGraph(resumed)));
        }
        match (self.0.inner.capture_end(stream), self.1.clone()) {
            (Ok(graph), Ok(())) => {
                if ours.is_some() {
                    self.enter(Resource::Graph(graph), 0);
                }
                Ok(graph)
            }
            (Ok(graph), Err(injected)) => {
                if self.0.inner.graph_destroy(graph).is_err() && ours.is_some() {
                    self.enter(Resource::Graph(graph), 0);
                }
                Err(injected)
            }
            (Err(error), verdict) => verdict.and(Err(error)),
        }
    }

    fn swap_capture_mode(self, mode: CaptureMode) -> Result<CaptureMode> {
        if USUAL_MODE.get() == Some(mode) {
            let earlier = self.0.inner.swap_capture_mode(mode);
            USUAL_MODE.set(None);
            return self.1.and(earlier);
        }
        self.1?;
        let earlier = self.0.inner.swap_capture_mode(mode)?;
        USUAL_MODE.set(USUAL_MODE.get().or((earlier != mode).then_some(earlier)));
        Ok(earlier)
    }
}
