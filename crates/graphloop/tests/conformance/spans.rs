//! The `tracing` spans around each stage.

use std::cell::RefCell;

use graphloop::{Error, Loop, Stream};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use crate::scene::{CAP, Scene};
use crate::support::{Outcome, Rig, tests};

tests! {
    EachTarget: each_stage_has_a_span_that_ends_with_it;
}

thread_local! {
    /// This thread's spans as nested calls, such as `update(build())`, if a test wants them.
    static SEEN: RefCell<Option<String>> = const { RefCell::new(None) };
}

fn note(text: &str) {
    _ = SEEN.try_with(|seen| seen.borrow_mut().iter_mut().for_each(|seen| seen.push_str(text)));
}

struct Listener;

impl Subscriber for Listener {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_span() && metadata.target() == "graphloop"
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        note(span.metadata().name());
        Id::from_u64(1)
    }

    fn enter(&self, _: &Id) {
        note("(");
    }

    fn exit(&self, _: &Id) {
        note(")");
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn event(&self, _: &Event<'_>) {}
}

/// For the whole process: one for a single thread would race with the other tests' first spans.
pub fn listen() {
    tracing::subscriber::set_global_default(Listener).expect("there is no other subscriber");
}

fn spans_of<T>(work: impl FnOnce() -> T) -> (T, String) {
    SEEN.set(Some(String::new()));
    (work(), SEEN.take().unwrap_or_default())
}

fn each_stage_has_a_span_that_ends_with_it(rig: &Rig) -> Outcome {
    let it = Scene::new(rig)?;
    let program = |s: &Stream| it.countdown(s, &Loop::capped(CAP), 1);
    let (graph, spans) = spans_of(|| rig.capture(program));
    assert_eq!(spans, "capture()build()");
    let graph = graph?;
    assert_eq!(spans_of(|| rig.run(&graph)).1, "launch()");
    let rebuild = || graph.update(&rig.stream, |s| it.work(s, 1));
    assert_eq!(spans_of(rebuild).1, "capture()update(build())");
    assert_eq!(spans_of(|| rig.capture(|_| Err(Error::other("no")))).1, "capture()");
    Ok(())
}
