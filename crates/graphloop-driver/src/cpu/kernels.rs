//! How a kernel runs: its part before the wait for earlier kernels, and the rest.

use std::cell::OnceCell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use bytemuck::pod_read_unaligned;
use parking_lot::MutexGuard;

use super::device::{Answer, Refusal, require};
use super::memory::{self, touch};
use super::module::{Code, Kernel};
use super::program::Switch;
use super::work::Scope;
use crate::control::{Batch, Builtin, Guard, Move, Op, Twin, host};
use crate::{Address, ConditionHandle, HostCall, HostFn, HostKernel, codes};

/// When a kernel lets one behind a programmatic edge start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Trigger {
    /// Also that of a closure, since nothing is known of when a user's kernel does.
    AtStart,
    AfterWait,
}

/// What a node did when it started, and how it goes on.
#[derive(Clone, Copy)]
pub(super) struct Early {
    /// Whether it waits for the kernels before it.
    pub waits: bool,
    pub trigger: Trigger,
    /// Whether it runs, if that was settled already.
    verdict: Option<bool>,
}

impl Early {
    pub const PLAIN: Self = Self { waits: false, trigger: Trigger::AtStart, verdict: None };
    pub const DISABLED: Self = Self { verdict: Some(false), ..Self::PLAIN };
    const WAITING: Self = Self { waits: true, ..Self::PLAIN };
}

impl Kernel {
    /// Runs what comes before its wait. An error is a fault.
    pub fn start(&self, scope: Scope<'_>) -> Answer<Early> {
        self.call(scope, |call| {
            let loaded = self.function.unloaded_at.get().is_none_or(|at| scope.submitted_at < *at);
            require(loaded, codes::ILLEGAL_ADDRESS, "its module was unloaded")?;
            match &self.function.code {
                Code::Builtin { .. } => Ok(Early::WAITING),
                Code::Closure(closure) => match &closure.get().before_wait {
                    Some(first) => call.serve(first).map(|()| Early::WAITING),
                    None => Ok(Early::PLAIN),
                },
                Code::Twin(_) => start_twin(&self.twin(), scope),
            }
        })
    }

    /// Runs the rest.
    pub fn finish(&self, early: Early, scope: Scope<'_>) -> Answer<()> {
        self.call(scope, |call| match &self.function.code {
            _ if early.verdict == Some(false) => Ok(()),
            &Code::Builtin { kernel, steering } => {
                touch_builtin(kernel, &self.args[0])?;
                let _turn = scope.context.memory_turn.lock();
                // SAFETY: the driver's holder promised valid arguments, and it is our turn.
                caught(|| unsafe { host::run(kernel, &self.args[0], steering.then_some(call)) })
            }
            Code::Closure(closure) => call.serve(&closure.get().function),
            Code::Twin(closure) => finish_twin(self.twin(), early, closure.get(), call),
        })
    }

    fn twin(&self) -> Twin {
        pod_read_unaligned(&self.args[self.args.len() - 1])
    }

    /// Runs a part, and names the kernel in its fault.
    fn call<T>(&self, scope: Scope<'_>, part: impl FnOnce(&Call<'_>) -> Answer<T>) -> Answer<T> {
        let hidden = usize::from(matches!(self.function.code, Code::Twin(_)));
        let args = &self.args[..self.args.len() - hidden];
        let mut call = Call { kernel: self, args, scope, fault: OnceCell::new() };
        part(&call).and_then(|value| call.fault.take().map_or(Ok(value), Err)).map_err(|fault| {
            Refusal::new(fault.code, format!("kernel {:?}: {}", self.function.name, fault.rule))
        })
    }
}

fn start_twin(twin: &Twin, scope: Scope<'_>) -> Answer<Early> {
    let mut early = Early::WAITING;
    if twin.flags & Twin::TRIGGER_LATE != 0 {
        early.trigger = Trigger::AfterWait;
    }
    if twin.flags & Twin::READ_EARLY != 0 {
        touch(twin.guard.word, 4)?;
        let _turn = scope.context.memory_turn.lock();
        // SAFETY: the driver's holder promised a valid word, and it is our turn.
        let word = unsafe { (twin.guard.word as *const u32).read_unaligned() };
        early.verdict = Some(twin.guard.admits(word));
    }
    Ok(early)
}

fn finish_twin(mut twin: Twin, early: Early, original: &HostKernel, call: &Call<'_>) -> Answer<()> {
    touch(twin.guard.word, if twin.guard.word == 0 { 0 } else { 4 })?;
    touch(twin.test.address, if twin.gate == 0 { 0 } else { twin.test.width.into() })?;
    if early.verdict == Some(true) {
        twin.guard = Guard { low: 0, span: u32::MAX, ..twin.guard };
    }
    let mut turn = call.scope.context.memory_turn.lock();
    let mut parts = original.before_wait.iter().chain([&original.function]);
    let body = || MutexGuard::unlocked(&mut turn, || parts.try_for_each(|part| call.serve(part)));
    // SAFETY: the driver's holder promised valid arguments, and outside `body` it is our turn.
    unsafe { host::run_twin(&twin, body) }
}

/// Turns an error or a panic into a fault.
fn caught(code: impl FnOnce() -> Result<(), String>) -> Answer<()> {
    match catch_unwind(AssertUnwindSafe(code)) {
        Ok(outcome) => outcome.map_err(|message| Refusal::new(codes::ILLEGAL_ADDRESS, message)),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
            Err(Refusal::new(codes::LAUNCH_FAILED, format!("panicked: {text}")))
        }
    }
}

/// Checks the memory that one of the library's kernels would use.
fn touch_builtin(kernel: Builtin, argument: &[u8]) -> Answer<()> {
    let optional = |address| touch(address, u64::from(address != 0));
    let guard = |guard: Guard| optional(guard.word);
    if let Builtin::Copy | Builtin::Fill | Builtin::Count = kernel {
        let work: Move = pod_read_unaligned(argument);
        let bytes = work.count.saturating_mul(work.width);
        guard(work.guard)?;
        touch(work.from, if kernel == Builtin::Copy { bytes } else { 0 })?;
        return touch(work.to, if kernel == Builtin::Count { 8 } else { bytes });
    }
    if kernel == Builtin::Batch {
        let spans = pod_read_unaligned::<Batch>(argument).into_iter();
        let mut used = spans.take_while(|span| span.bytes != 0);
        return used
            .try_for_each(|span| touch(span.from, span.bytes).and(touch(span.to, span.bytes)));
    }
    if kernel == Builtin::Row {
        let ops = argument.chunks(size_of::<Op>());
        let mut used = ops.take_while(|op| pod_read_unaligned::<Op>(op).state != 0);
        return used.try_for_each(|op| touch_builtin(Builtin::Branch, op));
    }
    let op: Op = pod_read_unaligned(argument);
    if let Builtin::Enter | Builtin::Gate | Builtin::Step | Builtin::Branch = kernel {
        touch(op.test.address, op.test.width.max(1).into())?;
        touch(op.state, 4)?;
    }
    guard(op.guard)?;
    [op.tally, op.header, op.ring, op.mailbox, op.table].into_iter().try_for_each(optional)
}

struct Call<'a> {
    kernel: &'a Kernel,
    args: &'a [Vec<u8>],
    scope: Scope<'a>,
    fault: OnceCell<Refusal>,
}

impl Call<'_> {
    fn serve(&self, closure: &HostFn) -> Answer<()> {
        caught(|| closure(self))
    }

    fn fail_unless(&self, kept: bool, rule: &str) {
        if !kept {
            self.fault.get_or_init(|| Refusal::new(codes::ILLEGAL_ADDRESS, rule));
        }
    }
}

impl HostCall for Call<'_> {
    fn grid(&self) -> [u32; 3] {
        self.kernel.grid
    }

    fn block(&self) -> [u32; 3] {
        self.kernel.block
    }

    fn arg(&self, index: usize) -> Option<&[u8]> {
        self.args.get(index).map(Vec::as_slice)
    }

    fn bytes_at(&self, address: Address) -> Option<usize> {
        memory::bytes_at(address)
    }
}

impl host::Nodes for Call<'_> {
    fn steer(&self, handle: u64, value: u32) {
        let set = self.scope.conditions.is_some_and(|all| all.set(ConditionHandle(handle), value));
        self.fail_unless(set, "it set a handle that is not of the running graph");
    }

    fn enable(&self, node: u64, enabled: bool) {
        self.fail_unless(Switch::set(node, enabled), "it switched a node that is not switchable");
    }
}
