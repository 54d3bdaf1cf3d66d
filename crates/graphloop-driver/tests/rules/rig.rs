//! A device with a stream and a few counters, and short ways to put work on them.

use std::fmt::Debug;
use std::ops::Deref;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use bytemuck::{Pod, bytes_of};
use graphloop_driver::control::{Builtin, Guard, Move, Op, flags};
use graphloop_driver::*;

pub type Outcome = Result<()>;

/// How long a test waits for something that should happen at once.
pub const PATIENCE: Duration = Duration::from_secs(10);
const WORDS: usize = 16;

pub mod code {
    pub const INVALID_VALUE: i32 = 1;
    pub const OUT_OF_MEMORY: i32 = 2;
    pub const ILLEGAL_STATE: i32 = 401;
    pub const ILLEGAL_ADDRESS: i32 = 700;
    pub const LAUNCH_FAILED: i32 = 719;
    pub const NOT_PERMITTED: i32 = 800;
    pub const NOT_SUPPORTED: i32 = 801;
    pub const UNSUPPORTED: i32 = 900;
    pub const INVALIDATED: i32 = 901;
    pub const UNJOINED: i32 = 904;
    pub const ISOLATION: i32 = 905;
    pub const CAPTURED_EVENT: i32 = 907;
    pub const WRONG_THREAD: i32 = 908;
}

/// Asserts that a call failed with this code.
#[track_caller]
pub fn refused<T: Debug>(result: Result<T>, code: i32) -> DriverError {
    let error = result.expect_err("the call should be refused");
    assert_eq!(error.code, code, "{error}");
    error
}

pub fn after(nodes: &[RawNode]) -> Vec<Dependency> {
    nodes.iter().map(|&node| Dependency { node, data: EdgeData::default() }).collect()
}

pub extern "C" fn do_nothing(_: usize) {}

/// One thread of a kernel with one argument.
pub struct Kernel(pub RawFunction, pub Vec<u8>);

impl Kernel {
    pub fn with<T>(&self, use_it: impl FnOnce(Launch<'_>) -> T) -> T {
        let args = &[self.1.as_slice()];
        use_it(Launch { function: self.0, grid: [1; 3], block: [1; 3], shared_bytes: 0, args })
    }

    pub fn as_node<T>(&self, use_it: impl FnOnce(&NewNode<'_>) -> T) -> T {
        self.with(|launch| use_it(&NewNode::Kernel { launch, like: None }))
    }
}

pub struct Rig {
    pub driver: Arc<dyn Driver>,
    pub stream: RawStream,
    words: Address,
}

impl Deref for Rig {
    type Target = dyn Driver;

    fn deref(&self) -> &Self::Target {
        &*self.driver
    }
}

impl Rig {
    pub fn new(driver: Arc<dyn Driver>) -> Result<Self> {
        // Loaded now, so that no test loads a module while it captures or holds a stream.
        driver.builtin(Builtin::Count, false)?;
        driver.builtin(Builtin::Select, driver.info().capabilities.conditional_nodes)?;
        let rig = Self { stream: driver.stream_create()?, words: driver.alloc(8 * WORDS)?, driver };
        rig.fill(rig.stream, rig.words, 0, 4, 2 * WORDS)?;
        rig.stream_synchronize(rig.stream).map(|()| rig)
    }

    /// The address of a 64-bit word of device memory, which starts at 0.
    pub fn word(&self, index: usize) -> Address {
        assert!(index < WORDS);
        self.words + 8 * index as u64
    }

    /// Waits for the stream and reads the first words.
    pub fn read<const N: usize>(&self) -> Result<[u64; N]> {
        let mut words = [0; N];
        self.copy(self.stream, words.as_mut_ptr() as Address, self.words, 8 * N)?;
        self.stream_synchronize(self.stream).map(|()| words)
    }

    pub fn write(&self, index: usize, words: &[u64]) -> Outcome {
        self.copy(self.stream, self.word(index), words.as_ptr() as Address, size_of_val(words))?;
        self.stream_synchronize(self.stream)
    }

    pub fn kernel(&self, kernel: Builtin, steering: bool, argument: impl Pod) -> Result<Kernel> {
        Ok(Kernel(self.builtin(kernel, steering)?, bytes_of(&argument).to_vec()))
    }

    /// A kernel that adds one to a word.
    pub fn counter(&self, index: usize) -> Result<Kernel> {
        let work = Move { to: self.word(index), count: 1, width: 8, ..Move::default() };
        self.kernel(Builtin::Count, false, work)
    }

    /// A kernel that sets a handle to whether the word at an address is below `limit`.
    pub fn setter(&self, handle: ConditionHandle, word: Address, limit: u32) -> Result<Kernel> {
        let guard = Guard { word, low: 0, span: limit - 1 };
        let op = Op { guard, handle: handle.0, flags: flags::HANDLE, ..Op::default() };
        self.kernel(Builtin::Select, true, op)
    }

    pub fn count(&self, stream: RawStream, index: usize) -> Outcome {
        self.counter(index)?.with(|launch| self.launch(stream, &launch))
    }

    pub fn add(&self, graph: RawGraph, earlier: &[RawNode], kernel: Kernel) -> Result<RawNode> {
        kernel.as_node(|node| self.add_node(graph, &after(earlier), node))
    }

    pub fn begin(&self) -> Outcome {
        self.capture_begin(self.stream, CaptureMode::ThreadLocal)
    }

    pub fn capture(&self, work: impl FnOnce() -> Outcome) -> Result<RawGraph> {
        self.begin()?;
        work()?;
        self.capture_end(self.stream)
    }

    /// A graph that counts these words, one after the other.
    pub fn chain(&self, words: &[usize]) -> Result<RawGraph> {
        self.capture(|| words.iter().try_for_each(|word| self.count(self.stream, *word)))
    }

    pub fn first_node(&self, graph: RawGraph) -> Result<RawNode> {
        Ok(self.graph_topology(graph)?.nodes[0].raw)
    }

    /// Adds a conditional node with a handle of its own.
    pub fn conditional(
        &self,
        graph: RawGraph,
        kind: Conditional,
        default: Option<u32>,
    ) -> Result<(ConditionHandle, RawNode, Vec<RawGraph>)> {
        let handle = self.condition_create(graph, default)?;
        let (node, bodies) = self.add_conditional(graph, &[], handle, kind)?;
        Ok((handle, node, bodies))
    }

    /// Adds a loop that counts a word, once and then until it is `limit`. Returns its body.
    pub fn add_loop(&self, graph: RawGraph, word: usize, limit: u32) -> Result<RawGraph> {
        let (handle, _, bodies) = self.conditional(graph, Conditional::While, Some(1))?;
        let counted = self.add(bodies[0], &[], self.counter(word)?)?;
        self.add(bodies[0], &[counted], self.setter(handle, self.word(word), limit)?)?;
        Ok(bodies[0])
    }

    /// Instantiates a graph and launches it once.
    pub fn run(&self, graph: RawGraph) -> Result<RawExec> {
        let exec = self.instantiate(graph)?;
        self.exec_launch(exec, self.stream).map(|()| exec)
    }

    /// Makes `to` wait for the work that `from` has so far.
    pub fn link(&self, from: RawStream, to: RawStream) -> Outcome {
        let event = self.event_create(false)?;
        self.event_record(event, from)?;
        self.stream_wait(to, event)?;
        self.event_destroy(event)
    }

    /// Holds a stream up until the result is dropped.
    pub fn hold(&self, stream: RawStream) -> Result<mpsc::Sender<()>> {
        extern "C" fn wait(receiver: usize) {
            // SAFETY: this is the box below, and the call runs once.
            let receiver = unsafe { Box::from_raw(receiver as *mut mpsc::Receiver<()>) };
            let _ = receiver.recv_timeout(PATIENCE);
        }
        let (sender, receiver) = mpsc::channel::<()>();
        self.host_call(stream, wait, Box::into_raw(Box::new(receiver)) as usize).map(|()| sender)
    }

    pub fn on_another_thread<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        std::thread::scope(|scope| scope.spawn(work).join().expect("the thread panicked"))
    }
}

impl Drop for Rig {
    /// A test that fails halfway through a capture must not restrict the next one on the GPU.
    fn drop(&mut self) {
        if self.capture_state(self.stream).is_ok_and(|state| state != CaptureState::Idle) {
            let _ = self.capture_end(self.stream);
        }
    }
}
