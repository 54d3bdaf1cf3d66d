//! One owner for each driver handle, so that no error path leaks.

use std::cell::RefCell;

use graphloop_driver::{
    Address, CaptureMode, Pinned, RawEvent, RawExec, RawGraph, RawModule, RawStream,
};

use super::Device;
use crate::capture::Recorder;

thread_local! {
    /// Handles dropped while this thread records. A release could break its capture.
    static DEFERRED: RefCell<Vec<(Device, Handle)>> = const { RefCell::new(Vec::new()) };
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
        for (device, handle) in DEFERRED.try_with(RefCell::take).unwrap_or_default() {
            release(&device, handle);
        }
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
        let handle = self.raw.into();
        let defer = |list: &RefCell<Vec<_>>| list.borrow_mut().push((self.device.clone(), handle));
        if Recorder::innermost().is_none() || DEFERRED.try_with(defer).is_err() {
            release(&self.device, handle);
        }
    }
}
