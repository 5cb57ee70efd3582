// Streams and events. Work runs as late as it may: when the host asks after it, or else some milliseconds after it
// was queued. A missing wait, or a buffer used again too soon, then gives a wrong answer.
#include <chrono>
#include <condition_variable>
#include <deque>
#include <memory>
#include <thread>
#include <utility>

#include "runtime.h"

using Clock = std::chrono::steady_clock;

constexpr auto DELAY = std::chrono::milliseconds(5);
constexpr unsigned EVENT_DISABLE_TIMING = 2;

// Streams are never freed, since events point to them.
struct Stream {
  std::deque<Work> queue;
  size_t done = 0;

  size_t queued() const { return done + queue.size(); }

  void run_until(size_t count) {
    for (; done < count; done++) queue.front()(), queue.pop_front();
  }
};

struct Event {
  bool is_timed;
  // The last recording.
  Stream* stream = nullptr;
  size_t count = 0;
  std::shared_ptr<Clock::time_point> time;
  bool was_asked = false;

  bool is_done() const { return !stream || stream->done >= count; }
};

static auto& streams = *new std::deque<Stream>(1);
static auto& has_work = *new std::condition_variable;

static Stream& or_default(Stream* stream) { return stream ? *stream : streams.front(); }

// Runs what the host does not ask after, as when it watches memory instead.
static void sweep() {
  Lock lock;
  while (true) {
    std::deque<std::pair<Stream*, size_t>> due;
    for (Stream& stream : streams)
      if (!stream.queue.empty()) due.emplace_back(&stream, stream.queued());
    if (due.empty()) {
      has_work.wait(lock);
      continue;
    }
    lock.unlock(), std::this_thread::sleep_for(DELAY), lock.lock();
    for (const auto& [stream, count] : due) stream->run_until(count);
  }
}

void enqueue(Stream* stream, Work work) {
  REQUIRE(has_context);
  [[maybe_unused]] static const bool is_sweeping = (std::thread(sweep).detach(), true);
  or_default(stream).queue.push_back(std::move(work));
  has_work.notify_one();
}

void finish(Stream* stream) { or_default(stream).run_until(or_default(stream).queued()); }

void finish_all() {
  for (Stream& stream : streams) finish(&stream);
}

CALL(cuCtxSynchronize, hipDeviceSynchronize, ()) {
  const Lock lock;
  return finish_all(), SUCCESS;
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
  const Lock lock;
  if (!event->is_done()) enqueue(stream, [other = event->stream, count = event->count] { other->run_until(count); });
  return SUCCESS;
}

CALL(cuEventCreate, hipEventCreateWithFlags, (Event** event, unsigned flags)) {
  return *event = new Event{!(flags & EVENT_DISABLE_TIMING)}, SUCCESS;
}

CALL(cuEventDestroy_v2, hipEventDestroy, (Event* event)) { return delete event, SUCCESS; }

CALL(cuEventRecord, hipEventRecord, (Event* event, Stream* stream)) {
  const Lock lock;
  const auto time = std::make_shared<Clock::time_point>();
  enqueue(stream, [time] { *time = Clock::now(); });
  return *event = {event->is_timed, &or_default(stream), or_default(stream).queued(), time}, SUCCESS;
}

CALL(cuEventSynchronize, hipEventSynchronize, (Event* event)) {
  const Lock lock;
  if (event->stream) event->stream->run_until(event->count);
  return SUCCESS;
}

// The first answer is "not yet", so that the host's waiting is tested too.
CALL(cuEventQuery, hipEventQuery, (Event* event)) {
  if (const Lock lock; !event->is_done() && !std::exchange(event->was_asked, true)) return NOT_READY;
  return cuEventSynchronize(event);
}

CALL(cuEventElapsedTime, hipEventElapsedTime, (float* milliseconds, Event* start, Event* stop)) {
  const Lock lock;
  if (!start->is_timed || !stop->is_timed || !start->stream || !stop->stream) return INVALID_HANDLE;
  if (!start->is_done() || !stop->is_done()) return NOT_READY;
  return *milliseconds = std::chrono::duration<float, std::milli>(*stop->time - *start->time).count(), SUCCESS;
}
