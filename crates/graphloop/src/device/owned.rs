//! One owner for each driver handle, so that no error path leaks.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use graphloop_driver::{
    Address, CaptureMode, LeftAllocated, Pinned, RawEvent, RawExec, RawGraph, RawModule, RawStream,
};

use super::{Device, recording, unless_exiting};

thread_local! {
    /// What is dropped later: after this thread's captures, which a release could break, or after
    /// the value that held it, so that a long chain of values does not overflow the stack.
    static DEFERRED: RefCell<VecDeque<Box<dyn Any>>> = const { RefCell::new(VecDeque::new()) };
    static IS_DROPPING: Cell<bool> = const { Cell::new(false) };
}

macro_rules! handles {
    ($($variant:ident($type:ty) => $release:ident),* $(,)?) => {
        #[derive(Clone, Copy)]
        pub(crate) enum Handle {
            $($variant($type)),*
        }

        $(impl From<$type> for Handle {
            fn from(raw: $type) -> Self {
                Self::$variant(raw)
            }
        })*

        fn release_now(device: &Device, handle: Handle) {
            device.note_background(match handle {
                $(Handle::$variant(raw) => device.driver().$release(raw)),*
            });
        }
    };
}

handles! {
    Memory(Address) => free,
    GraphMemory(LeftAllocated) => free_graph_memory,
    Pinned(Pinned) => free_pinned,
    Stream(RawStream) => stream_destroy,
    Event(RawEvent) => event_destroy,
    Module(RawModule) => module_unload,
    Graph(RawGraph) => graph_destroy,
    Exec(RawExec) => exec_destroy,
}

pub(super) fn release(device: &Device, handle: Handle) {
    let _pending = device.pending();
    device.shared().reserve.give_back(handle);
    // Someone else's capture may forbid the call, and we cannot see it.
    let driver = device.driver();
    let earlier = device.note_background(driver.swap_capture_mode(CaptureMode::Relaxed));
    release_now(device, handle);
    if let Some(earlier) = earlier {
        device.note_background(driver.swap_capture_mode(earlier));
    }
}

/// Drops what was deferred, unless this thread has a capture open or is at it already.
pub(crate) fn release_deferred() {
    struct Done;
    impl Drop for Done {
        fn drop(&mut self) {
            IS_DROPPING.set(false);
        }
    }
    if recording::innermost().is_none() && !IS_DROPPING.replace(true) {
        let _done = Done;
        while let Ok(Some(value)) = DEFERRED.try_with(|deferred| deferred.borrow_mut().pop_front())
        {
            drop(value);
        }
    }
}

/// Keeps what this thread has deferred until the result is dropped, although its capture ends.
pub(crate) fn hold_deferred() -> impl Drop {
    struct Hold(bool);
    impl Drop for Hold {
        fn drop(&mut self) {
            IS_DROPPING.set(self.0);
            release_deferred();
        }
    }
    Hold(IS_DROPPING.replace(true))
}

/// Drops `value` as soon as this thread may; at once if the thread itself is ending.
fn defer(value: Box<dyn Any>) {
    _ = DEFERRED.try_with(|deferred| deferred.borrow_mut().push_back(value));
    release_deferred();
}

/// A value whose destructor may call the driver or drop more such values, as a user's may. It never
/// runs during a capture, nor inside another.
pub(crate) struct Lent(Option<Box<dyn Any + Send + Sync>>);

impl Lent {
    pub fn new(value: impl Any + Send + Sync) -> Self {
        Self(Some(Box::new(value)))
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        if let Some(value) = self.0.take() {
            defer(value);
        }
    }
}

/// A handle that is released when this is dropped, as soon as that disturbs nobody.
pub(crate) struct Owned<H: Copy + Into<Handle>> {
    device: Device,
    raw: H,
    /// Its share of the backlog, if its release waits for the whole device.
    weight: Option<usize>,
    is_released: bool,
}

impl<H: Copy + Into<Handle>> Owned<H> {
    pub fn new(device: &Device, raw: H) -> Self {
        let waits = matches!(raw.into(), Handle::Memory(_) | Handle::Pinned(_) | Handle::Module(_));
        Self { device: device.clone(), raw, weight: waits.then_some(1), is_released: false }
    }

    /// Says that the release waits, as that of an executable with conditional nodes does.
    pub fn waiting(mut self, weight: usize) -> Self {
        self.weight = Some(weight);
        self
    }

    /// Releases it at once, although this thread is recording. The release must not wait.
    pub fn release_now(mut self) {
        self.is_released = true;
        release(&self.device, self.raw.into());
    }

    pub fn waits(&self) -> bool {
        self.weight.is_some()
    }

    /// Says that it holds this many places in the driver's pool of streams.
    pub fn taking(self, places: usize) -> Self {
        self.device.shared().reserve.take(self.raw.into(), places);
        self
    }

    pub fn raw(&self) -> H {
        self.raw
    }

    pub fn device(&self) -> &Device {
        &self.device
    }
}

impl<H: Copy + Into<Handle>> Drop for Owned<H> {
    fn drop(&mut self) {
        let Self { device, raw, weight, is_released } = self;
        match (recording::innermost(), *weight) {
            _ if *is_released => {}
            // The handle is the parent's.
            _ if device.is_inherited() => {}
            (Some(_), weight) => {
                let raw: Handle = (*raw).into();
                defer(Box::new(Owned { device: device.clone(), raw, weight, is_released: false }));
            }
            (None, Some(weight)) => {
                _ = unless_exiting(|| device.release_in_gap((*raw).into(), weight))
            }
            (None, None) => _ = unless_exiting(|| release(device, (*raw).into())),
        }
    }
}
