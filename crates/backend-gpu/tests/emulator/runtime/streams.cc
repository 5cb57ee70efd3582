// Streams, events and graphs. Work runs as late as it may: when the host asks after it, or else EMULATOR_DELAY_MS
// after it was queued. A missing wait, or a buffer used again too soon, then gives a wrong answer.
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <memory>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "runtime.h"

using Clock = std::chrono::steady_clock;

constexpr auto OTHER_PROCESS_WAIT_MAX = std::chrono::seconds(30);
constexpr unsigned EVENT_DISABLE_TIMING = 2, EVENT_INTERPROCESS = 4;

using Graph = std::vector<Work>;

// Streams are never freed, since events point to them.
struct Stream {
  std::deque<Work> queue;
  size_t done = 0;

  size_t queued() const { return done + queue.size(); }

  void run_until(size_t count) {
    for (; done < count; done++) queue.front()(), queue.pop_front();
  }
};

// Counts the recordings of an interprocess event.
struct Progress {
  std::atomic<size_t> recorded, done;
};

struct Event {
  bool is_timed;
  Progress* shared = nullptr;
  std::optional<IpcHandle> exported;
  // The last recording.
  Stream* stream = nullptr;
  size_t count = 0;
  std::shared_ptr<Clock::time_point> time;
  bool was_asked = false;

  bool is_done() const { return !stream || stream->done >= count; }
};

static auto& streams = *new std::deque<Stream>(1);
static auto& has_work = *new std::condition_variable;

static Stream& or_default(Stream* stream) { return size_t(stream) > 2 ? *stream : streams.front(); }

// Runs what the host does not ask after, as when it watches memory instead.
static void run_overdue(std::chrono::milliseconds delay) {
  Lock lock;
  while (true) {
    std::deque<std::pair<Stream*, size_t>> due;
    for (Stream& stream : streams)
      if (!stream.queue.empty()) due.emplace_back(&stream, stream.queued());
    if (due.empty()) {
      has_work.wait(lock);
      continue;
    }
    lock.unlock(), std::this_thread::sleep_for(delay), lock.lock();
    for (const auto& [stream, count] : due) stream->run_until(count);
  }
}

void enqueue(Stream* stream, Work work) {
  REQUIRE(has_context);
  [[maybe_unused]] static const bool is_started = (std::thread(run_overdue, std::chrono::milliseconds(std::stoi(setting("EMULATOR_DELAY_MS")))).detach(), true);
  or_default(stream).queue.push_back(std::move(work));
  has_work.notify_one();
}

void finish(Stream* stream) {
  or_default(stream).run_until(or_default(stream).queued());
}

void finish_all() {
  for (Stream& stream : streams) stream.run_until(stream.queued());
}

CALL(cuCtxSynchronize, hipDeviceSynchronize, ()) {
  const Lock lock;
  return finish_all(), SUCCESS;
}

// The host waits in the stream's place, since queued work holds the card.
static Status await(const Progress& progress) {
  const auto deadline = Clock::now() + OTHER_PROCESS_WAIT_MAX;
  for (const size_t count = progress.recorded; progress.done < count; std::this_thread::sleep_for(std::chrono::milliseconds(1)))
    if (Clock::now() > deadline) return TIMEOUT;
  return SUCCESS;
}

CALL(cuStreamCreate, hipStreamCreateWithFlags, (Stream** stream, unsigned)) {
  const Lock lock;
  return *stream = &streams.emplace_back(), SUCCESS;
}

CALL(cuStreamSynchronize, hipStreamSynchronize, (Stream* stream)) {
  const Lock lock;
  return finish(stream), SUCCESS;
}

CALL(cuStreamDestroy_v2, hipStreamDestroy, (Stream* stream)) { return cuStreamSynchronize(stream); }

CALL(cuStreamWaitEvent, hipStreamWaitEvent, (Stream* stream, Event* event, unsigned)) {
  if (event->shared) return await(*event->shared);
  const Lock lock;
  if (!event->is_done()) enqueue(stream, [other = event->stream, count = event->count] { other->run_until(count); });
  return SUCCESS;
}

CALL(cuLaunchHostFunc, hipLaunchHostFunc, (Stream* stream, void (*function)(void*), void* argument)) {
  const Lock lock;
  return enqueue(stream, [=] { function(argument); }), SUCCESS;
}

CALL(cuEventCreate, hipEventCreateWithFlags, (Event** event, unsigned flags)) {
  if (flags & EVENT_INTERPROCESS && !(flags & EVENT_DISABLE_TIMING)) return INVALID_VALUE;
  *event = new Event{!(flags & EVENT_DISABLE_TIMING)};
  if (!(flags & EVENT_INTERPROCESS)) return SUCCESS;
  char* page = reserve_pages(PAGE_BYTES);
  REQUIRE(mprotect(page, PAGE_BYTES, PROT_READ) == 0);
  (*event)->exported = share_pages(page, PAGE_BYTES), (*event)->shared = reinterpret_cast<Progress*>(page);
  return SUCCESS;
}

CALL(cuIpcGetEventHandle, hipIpcGetEventHandle, (IpcHandle* handle, Event* event)) {
  return event->exported ? (*handle = *event->exported, SUCCESS) : INVALID_HANDLE;
}

CALL(cuIpcOpenEventHandle, hipIpcOpenEventHandle, (Event** event, IpcHandle handle)) {
  char* page = open_pages(handle);
  return page ? (*event = new Event{false, reinterpret_cast<Progress*>(page)}, SUCCESS) : INVALID_HANDLE;
}

CALL(cuEventDestroy_v2, hipEventDestroy, (Event* event)) {
  const Lock lock;
  if (event->shared) finish_all(), forbid_pages(reinterpret_cast<char*>(event->shared), PAGE_BYTES);
  if (event->exported) close(event->exported->file);
  return delete event, SUCCESS;
}

CALL(cuEventRecord, hipEventRecord, (Event* event, Stream* stream)) {
  const Lock lock;
  if (Progress* shared = event->shared) {
    return enqueue(stream, [shared, count = ++shared->recorded] { shared->done = std::max<size_t>(shared->done, count); }), SUCCESS;
  }
  event->time = std::make_shared<Clock::time_point>();
  enqueue(stream, [time = event->time] { *time = Clock::now(); });
  event->stream = &or_default(stream), event->count = event->stream->queued(), event->was_asked = false;
  return SUCCESS;
}

CALL(cuEventSynchronize, hipEventSynchronize, (Event* event)) {
  if (event->shared) return await(*event->shared);
  const Lock lock;
  if (event->stream) event->stream->run_until(event->count);
  return SUCCESS;
}

// The first answer is "not yet", so that the host's waiting is tested too.
CALL(cuEventQuery, hipEventQuery, (Event* event)) {
  if (event->shared) return event->shared->done < event->shared->recorded ? NOT_READY : SUCCESS;
  if (const Lock lock; !event->is_done() && !std::exchange(event->was_asked, true)) return NOT_READY;
  return cuEventSynchronize(event);
}

CALL(cuEventElapsedTime, hipEventElapsedTime, (float* milliseconds, Event* start, Event* stop)) {
  const Lock lock;
  if (!start->is_timed || !stop->is_timed || !start->stream || !stop->stream) return INVALID_HANDLE;
  if (!start->is_done() || !stop->is_done()) return NOT_READY;
  return *milliseconds = std::chrono::duration<float, std::milli>(*stop->time - *start->time).count(), SUCCESS;
}

CALL(cuGraphCreate, hipGraphCreate, (Graph** graph, unsigned)) { return *graph = new Graph, SUCCESS; }

struct KernelNode {
  void* function;
  unsigned blocks[3], threads[3], shared_bytes;
  char** arguments;
  void** extra;
};

// Graphs are chains, and a node's handle is its number. The launch is queued on a stream that never runs.
CALL(cuGraphAddKernelNode, hipGraphAddKernelNode, (size_t* node, Graph* graph, const size_t* after, size_t count, const KernelNode* kernel)) {
  // Nodes run in the order in which they were added, which keeps to any dependencies.
  REQUIRE(graph->empty() == (count == 0));
  for (size_t at = 0; at < count; at++) REQUIRE(after[at] >= 1 && after[at] <= graph->size());
  Stream outline;
  const Status status = launch_node(kernel->function, kernel->blocks, kernel->threads, kernel->shared_bytes, &outline, kernel->arguments);
  if (status == SUCCESS) graph->push_back(std::move(outline.queue.front())), *node = graph->size();
  return status;
}

CALL(cuGraphInstantiateWithFlags, hipGraphInstantiateWithFlags, (Graph** executable, Graph* graph, size_t)) {
  return *executable = new Graph(*graph), SUCCESS;
}

CALL(cuGraphLaunch, hipGraphLaunch, (Graph* graph, Stream* stream)) {
  const Lock lock;
  for (const Work& work : *graph) enqueue(stream, work);
  return SUCCESS;
}

CALL(cuGraphDestroy, hipGraphDestroy, (Graph* graph)) { return delete graph, SUCCESS; }
CALL(cuGraphExecDestroy, hipGraphExecDestroy, (Graph* graph)) { return cuGraphDestroy(graph); }
