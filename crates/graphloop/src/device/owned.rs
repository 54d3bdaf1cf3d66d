//! One owner for each driver handle, so that no error path leaks.

use std::any::Any;
use std::cell::RefCell;

use graphloop_driver::{
    Address, CaptureMode, Pinned, RawEvent, RawExec, RawGraph, RawModule, RawStream,
};

use super::Device;
use crate::capture::Recorder;

thread_local! {
    /// What was dropped while this thread records. A release could break its capture.
    static DEFERRED: RefCell<Vec<Box<dyn Any>>> = const { RefCell::new(Vec::new()) };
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
    Pinned(Pinned) => free_pinned,
    Stream(RawStream) => stream_destroy,
    Event(RawEvent) => event_destroy,
    Module(RawModule) => module_unload,
    Graph(RawGraph) => graph_destroy,
    Exec(RawExec) => exec_destroy,
}

fn release(device: &Device, handle: Handle) {
    let _busy = device.busy();
    // Someone else's capture may forbid the call, and we cannot see it.
    let driver = device.driver();
    let earlier = device.note_background(driver.swap_capture_mode(CaptureMode::Relaxed));
    release_now(device, handle);
    if let Some(earlier) = earlier {
        device.note_background(driver.swap_capture_mode(earlier));
    }
}

/// Releases what was dropped during this thread's captures, once the last of them has ended.
pub(crate) fn release_deferred() {
    if Recorder::innermost().is_none() {
        drop(DEFERRED.try_with(RefCell::take));
    }
}

/// Drops `value` when this thread's captures have ended; at once if the thread itself is ending.
fn defer(value: Box<dyn Any>) {
    _ = DEFERRED.try_with(|deferred| deferred.borrow_mut().push(value));
}

/// A user's value, whose destructor may call the driver, and so never runs during a capture.
pub(crate) struct Lent(Option<Box<dyn Any + Send + Sync>>);

impl Lent {
    pub fn new(value: impl Any + Send + Sync) -> Self {
        Self(Some(Box::new(value)))
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        if let Some(value) = self.0.take().filter(|_| Recorder::innermost().is_some()) {
            defer(value);
        }
    }
}

/// A handle that is released when this is dropped, wherever that is.
struct Doomed(Device, Handle);

impl Drop for Doomed {
    fn drop(&mut self) {
        release(&self.0, self.1);
    }
}

/// A handle that is released when this is dropped.
pub(crate) struct Owned<H: Copy + Into<Handle>> {
    device: Device,
    raw: H,
}

impl<H: Copy + Into<Handle>> Owned<H> {
    pub fn new(device: &Device, raw: H) -> Self {
        Self { device: device.clone(), raw }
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
        match Recorder::innermost() {
            Some(_) => defer(Box::new(Doomed(self.device.clone(), self.raw.into()))),
            None => release(&self.device, self.raw.into()),
        }
    }
}
