//! Replays a job slot's kernels as one CUDA graph, once batch after batch has launched the very same ones.
//!
//! What differs between such batches lies in the job slot's buffers, whose addresses stay the same.

use std::ptr::null_mut;

use truenear_device::Result;

use super::api::{CudaCalls, Handle, KernelNode, Own};
use super::driver::{Step, Stream};

/// Making a graph takes as long as some dozens of launches, so the batches must look like lasting.
const REPEATS_MIN: u32 = 8;

#[derive(Default)]
pub(super) struct Replay {
    steps: Vec<Step>,
    repeats: u32,
    graph: Option<Graph>,
}

impl Replay {
    /// Queues the kernels that `queue` launches. On a CUDA card it must ask nothing else of the stream.
    pub fn run(&mut self, stream: &Stream, queue: impl FnOnce() -> Result<()>) -> Result<()> {
        let context = stream.context();
        let Own::Cuda(cuda) = &context.api.own else { return queue() };
        let steps = stream.list_steps(queue)?;
        if self.steps != steps {
            *self = Self { steps, ..Self::default() };
        }
        self.repeats = self.repeats.saturating_add(1);
        if self.repeats == REPEATS_MIN {
            self.graph = Graph::new(cuda, &self.steps);
        }
        // SAFETY: the handles are live, and these are the very launches that `queue` has just vouched for.
        unsafe {
            let Some(graph) = &self.graph else {
                return self
                    .steps
                    .iter()
                    .try_for_each(|step| stream.launch_with(step.function, step.launch, &step.job));
            };
            context.check((cuda.graph_launch)(graph.handle, stream.handle()), "launching a graph")
        }
    }
}

struct Graph {
    cuda: &'static CudaCalls,
    handle: Handle,
}

impl Graph {
    /// It is built node by node, since capturing a stream would fail any other thread's wait for the card.
    /// Without it the kernels are launched singly, which reports any fault of the device.
    fn new(cuda: &'static CudaCalls, steps: &[Step]) -> Option<Self> {
        let (mut outline, mut handle, mut last) = (null_mut(), null_mut(), null_mut());
        // SAFETY: `outline` is a valid place for the answer.
        (unsafe { (cuda.outline_create)(&mut outline, 0) } == 0).then_some(())?;
        let add = |Step { function, launch, job }: &Step| {
            let (mut arguments, previous) = ([job.as_ptr().cast_mut().cast()], last);
            let node = KernelNode {
                function: function.0,
                blocks: [launch.blocks[0], launch.blocks[1], 1],
                threads: [launch.threads, 1, 1],
                shared_bytes: launch.shared_bytes,
                arguments: arguments.as_mut_ptr(),
                extra: null_mut(),
            };
            // SAFETY: the handles are live, and the driver copies the node and its argument before it returns.
            unsafe {
                (cuda.outline_add)(&mut last, outline, &previous, (!previous.is_null()).into(), &node) == 0
            }
        };
        let is_whole = steps.iter().all(add);
        // SAFETY: the outline is live until it is destroyed here, and the graph does not depend on it.
        unsafe {
            let is_made = is_whole && (cuda.graph_create)(&mut handle, outline, 0) == 0;
            (cuda.outline_destroy)(outline);
            is_made.then(|| Self { cuda, handle })
        }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and the driver keeps a graph that is running until it ends.
        unsafe { (self.cuda.graph_destroy)(self.handle) };
    }
}
