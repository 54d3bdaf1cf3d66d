//! The order of one graph's launches, and the release of what they still use.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::JoinHandle;

use graphloop_driver::{RawEvent, RawStream};
use parking_lot::Mutex;

use crate::device::Owned;
use crate::program::Program;
use crate::{Device, Result, Stream};

/// The event at the end of a launch. It is used again once nothing else holds it.
pub(super) type Ticket = Arc<Owned<RawEvent>>;

/// Tickets made beforehand: the last launch's, the next one's, and some for handles that linger.
const TICKETS: usize = 4;
/// Replaced recordings that may pile up behind a busy graph before a thread waits to drop them.
const MOST_RETIRED: usize = 16;

pub(super) struct Queue {
    device: Device,
    tickets: VecDeque<Ticket>,
    last: Option<(Ticket, Stream)>,
    /// Whether the last launch failed part-way. The host must see it end before it reuses the ring.
    failed: bool,
    /// The stream of a failed launch whose ticket could not be recorded.
    unsettled: Option<Stream>,
    retired: Vec<Box<dyn Send>>,
    /// A replaced recording that is destroyed behind the next launch, where that costs no time.
    pub spent: Option<Arc<Program>>,
    reapers: Vec<JoinHandle<()>>,
}

impl Queue {
    pub fn new(device: &Device) -> Result<Self> {
        let tickets = (0..TICKETS).map(|_| new_ticket(device)).collect::<Result<_>>()?;
        let (device, retired, reapers) = (device.clone(), Vec::new(), Vec::new());
        Ok(Self {
            device,
            tickets,
            last: None,
            failed: false,
            unsettled: None,
            retired,
            spent: None,
            reapers,
        })
    }

    /// Orders `stream` after the last launch, and returns the ticket for the next. The driver alone
    /// would not: pieces, rebuilds and tuning candidates are separate executables.
    pub fn begin(&mut self, stream: &Stream) -> Result<Ticket> {
        self.settle()?;
        if let Some((ticket, on)) = &self.last
            && (!on.is(stream) || on.raw() == RawStream::PER_THREAD)
        {
            self.device.driver().stream_wait(stream.raw(), ticket.raw())?;
        }
        for _ in 0..TICKETS {
            self.tickets.rotate_left(1);
            if let Some(free) = self.tickets.back().filter(|ticket| Arc::strong_count(ticket) == 1)
            {
                return Ok(free.clone());
            }
        }
        let ticket = new_ticket(&self.device)?;
        self.tickets.push_back(ticket.clone());
        Ok(ticket)
    }

    /// Ends a launch whose work has been enqueued, all or in part.
    pub fn end(&mut self, stream: &Stream, ticket: &Ticket, enqueued: Result<()>) -> Result<()> {
        let record = || Ok(self.device.driver().event_record(ticket.raw(), stream.raw())?);
        let ended = enqueued.and_then(|()| record());
        self.failed = ended.is_err();
        // A ticket even then: to wait for the stream itself would break a later capture on it.
        if !self.failed || record().is_ok() {
            self.last = Some((ticket.clone(), stream.clone()));
        } else {
            self.unsettled = Some(stream.clone());
        }
        self.spent = None;
        ended
    }

    /// Drops `value` once the launches so far have finished, without waiting for them.
    pub fn retire(&mut self, value: impl Send + 'static) {
        self.retired.push(Box::new(value));
        self.sweep();
        if self.retired.len() >= MOST_RETIRED {
            self.reap(());
        }
    }

    /// Drops what was retired, if the graph is idle. A free waits for running work.
    pub fn sweep(&mut self) {
        if !self.retired.is_empty() && self.is_idle() {
            self.retired.clear();
        }
    }

    /// Drops `value`, and all that was retired, on a thread that waits for the launches so far.
    pub fn reap(&mut self, value: impl Send + 'static) {
        self.reapers.retain(|reaper| !reaper.is_finished());
        let (device, last, unsettled) =
            (self.device.clone(), self.last.clone(), self.unsettled.clone());
        let garbage = (value, std::mem::take(&mut self.retired));
        self.reapers.extend(in_background(&self.device, move || {
            let driver = device.driver();
            device.note_background(device.relaxed(|| {
                // Borrowed: releasing them may fail too, and must not be the first error.
                let (last, unsettled) = (last.as_ref(), unsettled.as_ref());
                let waited =
                    last.map_or(Ok(()), |(ticket, _)| driver.event_synchronize(ticket.raw()));
                let settled =
                    unsettled.map_or(Ok(()), |stream| driver.stream_synchronize(stream.raw()));
                Ok(waited.and(settled)?)
            }));
            drop(garbage);
        }));
    }

    /// Ends the graph's life: drops `value` now, or when its launches have finished.
    pub fn close(mut self, value: impl Send + 'static) {
        self.spent = None;
        match (self.poll(), &self.unsettled) {
            (Some(true), None) => drop(value),
            (Some(false), None) => return self.reap(value),
            // A launch or the driver failed. The launch was cancelled then, so the wait is short.
            _ => self.reap(value),
        }
        self.reapers.drain(..).for_each(|reaper| _ = reaper.join());
    }

    fn settle(&mut self) -> Result<()> {
        if let Some(stream) = &self.unsettled {
            self.device.driver().stream_synchronize(stream.raw())?;
        } else if let Some((ticket, _)) = self.last.as_ref().filter(|_| self.failed) {
            self.device.driver().event_synchronize(ticket.raw())?;
        }
        (self.failed, self.unsettled) = (false, None);
        Ok(())
    }

    fn is_idle(&self) -> bool {
        self.unsettled.is_none() && self.poll() == Some(true)
    }

    /// Whether the last launch has finished; `None` if the driver will not say.
    fn poll(&self) -> Option<bool> {
        let Some((ticket, _)) = &self.last else { return Some(true) };
        let done = self.device.relaxed(|| Ok(self.device.driver().event_done(ticket.raw())?));
        self.device.note_background(done)
    }
}

fn new_ticket(device: &Device) -> Result<Ticket> {
    Ok(Arc::new(Owned::new(device, device.driver().event_create(false)?)))
}

/// Runs `work` on a new thread, or here if there is none to be had.
pub(super) fn in_background(
    device: &Device,
    work: impl FnOnce() + Send + 'static,
) -> Option<JoinHandle<()>> {
    let work = Arc::new(Mutex::new(Some((work, device.busy()))));
    let run = move || {
        let work = work.lock().take();
        work.into_iter().for_each(|(work, _busy)| work());
    };
    let thread = std::thread::Builder::new().name("graphloop-release".into());
    thread.spawn(run.clone()).inspect_err(|_| run()).ok()
}
