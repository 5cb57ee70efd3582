//! Replays a job slot's kernels as one CUDA graph, once batch after batch has launched the very same ones.
//!
//! What differs between such batches lies in the job slot's buffers, whose addresses stay the same.

use std::ptr::null_mut;

use truenear_device::Result;

use super::api::{CudaCalls, Handle, KernelNode, VendorCalls};
use super::{RecordedLaunch, Stream};

/// Making a graph takes as long as some dozens of launches, so it is made only after this many equal batches.
const REPEATS_MIN: u32 = 8;

#[derive(Default)]
pub(crate) struct Replay {
    launches: Vec<RecordedLaunch>,
    repeats: u32,
    graph: Option<Graph>,
}

impl Replay {
    /// Queues the kernels that `queue` launches. On a CUDA card it must ask nothing else of the stream.
    pub fn run(&mut self, stream: &Stream, queue: impl FnOnce() -> Result<()>) -> Result<()> {
        let context = stream.context();
        let VendorCalls::Cuda(cuda) = &context.api.vendor else { return queue() };
        let launches = stream.record_launches(queue)?;
        if self.launches != launches {
            *self = Self { launches, ..Self::default() };
        }
        self.repeats = self.repeats.saturating_add(1);
        if self.repeats == REPEATS_MIN {
            self.graph = Graph::new(cuda, &self.launches);
        }
        // SAFETY: the handles are live, and these are the very launches that `queue` has just vouched for.
        unsafe {
            let Some(graph) = &self.graph else {
                return self
                    .launches
                    .iter()
                    .try_for_each(|it| stream.launch_with(it.function, it.launch, &it.job));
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
    fn new(cuda: &'static CudaCalls, launches: &[RecordedLaunch]) -> Option<Self> {
        let (mut template, mut handle) = (null_mut(), null_mut());
        // SAFETY: `template` is a valid place for the answer.
        (unsafe { (cuda.template_create)(&mut template, 0) } == 0).then_some(())?;
        // Each node that later ones have yet to wait for, with the first launch that must.
        let mut open: Vec<(usize, Handle)> = Vec::new();
        let add = |(at, RecordedLaunch { function, launch, job, overlap }): (usize, &RecordedLaunch)| {
            let (mut arguments, mut own) = ([job.as_ptr().cast_mut().cast()], null_mut());
            let after: Vec<_> = open.iter().filter(|&&(due, _)| due <= at).map(|&(_, node)| node).collect();
            let node = KernelNode {
                function: function.0,
                blocks: [launch.blocks[0], launch.blocks[1], 1],
                threads: [launch.threads, 1, 1],
                shared_bytes: launch.shared_bytes,
                arguments: arguments.as_mut_ptr(),
                extra: null_mut(),
            };
            // SAFETY: the handles are live, and the driver copies the node and its argument before it returns.
            let status =
                unsafe { (cuda.template_add)(&mut own, template, after.as_ptr(), after.len(), &node) };
            open.retain(|&(due, _)| due > at || *overlap > 0);
            open.push((at + 1 + overlap, own));
            status == 0
        };
        let is_whole = launches.iter().enumerate().all(add);
        // SAFETY: the template is live until it is destroyed here, and the graph does not depend on it.
        unsafe {
            let is_made = is_whole && (cuda.graph_create)(&mut handle, template, 0) == 0;
            (cuda.template_destroy)(template);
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
