//! The table of live handles.
//!
//! A handle is a serial number in the shape of a pointer, and is never used twice. So one that is
//! stale, made up or of another type is an error, and releasing one that is in use is safe.

use std::any::{Any, type_name};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CString, c_char, c_void};
use std::ops::Deref;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::{Mutex, RwLock};

use crate::arguments::{c_string, given};
use crate::call::{Result, call, graphloop_status, invalid};
use crate::capture::discard_capture;
use crate::device::graphloop_stream;

type Entry = Arc<dyn Any + Send + Sync>;

static LIVE: RwLock<BTreeMap<usize, Entry>> = RwLock::new(BTreeMap::new());
/// No real address or small integer is in this range.
static NEXT: AtomicUsize = AtomicUsize::new(0x6c67 << 48);

/// What a handle names.
pub(crate) struct Object<T> {
    value: T,
    strings: Mutex<BTreeSet<CString>>,
}

impl<T> Object<T> {
    /// A copy of `text` that lives as long as the handle.
    pub fn text(&self, text: &str) -> *const c_char {
        let (text, mut strings) = (c_string(text), self.strings.lock());
        if !strings.contains(&text) {
            strings.insert(text.clone());
        }
        strings.get(&text).map_or(ptr::null(), |kept| kept.as_ptr())
    }

    pub fn text_or_null(&self, text: Option<&str>) -> *const c_char {
        text.map_or(ptr::null(), |text| self.text(text))
    }
}

impl<T> Deref for Object<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

pub(crate) fn add<T: Any + Send + Sync>(value: T) -> *mut T {
    let number = NEXT.fetch_add(16, Ordering::Relaxed);
    LIVE.write().insert(number, Arc::new(Object { value, strings: Mutex::default() }));
    ptr::without_provenance_mut(number)
}

pub(crate) fn remove<T>(handle: *const T) -> Option<Entry> {
    LIVE.write().remove(&handle.addr())
}

pub(crate) fn get<T: Any + Send + Sync>(handle: *const T) -> Result<Arc<Object<T>>> {
    let name = || type_name::<T>().rsplit("::").next().unwrap_or_default();
    let entry = LIVE.read().get(&handle.addr()).cloned();
    match entry.map(Arc::downcast) {
        Some(Ok(object)) => Ok(object),
        Some(Err(_)) => Err(invalid(format!("a handle of another type was given as a {}", name()))),
        None if handle.is_null() => Err(invalid(format!("the {} is null", name()))),
        None => Err(invalid(format!("the {} has been released, or is no handle", name()))),
    }
}

/// As [`get`], for an argument that may be null.
pub(crate) fn optional<T: Any + Send + Sync>(handle: *const T) -> Result<Option<Arc<Object<T>>>> {
    (!handle.is_null()).then(|| get(handle)).transpose()
}

/// Gives the caller a new handle, or null after a failure.
pub(crate) fn create<T: Any + Send + Sync>(
    out: Option<&mut *mut T>,
    make: impl FnOnce() -> Result<T>,
) -> Result {
    let out = given(out, "out")?;
    create_optional(Some(out), || make().map(Some))
}

/// As [`create`], where the caller may not want the handle, and there may be none.
pub(crate) fn create_optional<T: Any + Send + Sync>(
    mut out: Option<&mut *mut T>,
    make: impl FnOnce() -> Result<Option<T>>,
) -> Result {
    out.iter_mut().for_each(|out| **out = ptr::null_mut());
    if let (Some(value), Some(out)) = (make()?, out) {
        *out = add(value);
    }
    Ok(())
}

/// Replaces the value of a builder behind a handle.
pub(crate) fn change<T: Clone>(value: &Mutex<T>, with: impl FnOnce(T) -> T) -> Result {
    let mut value = value.lock();
    *value = with(value.clone());
    Ok(())
}

/// Releases a handle of any type, or does nothing for NULL. What still depends on it keeps it
/// alive, so any order is right, and a running graph neither waits nor is cancelled. Releasing the
/// handle that this thread began a capture with discards the capture.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_release(handle: *const c_void) -> graphloop_status {
    call(|| {
        if handle.is_null() {
            return Ok(());
        }
        let entry = remove(handle);
        let entry =
            entry.ok_or_else(|| invalid("it has been released already, or is no handle"))?;
        if entry.is::<Object<graphloop_stream>>() {
            discard_capture(handle.cast());
        }
        Ok(())
    })
}
