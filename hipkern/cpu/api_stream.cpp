// HIP's entry points for streams and events. Every call finishes its work before it returns.
#include <atomic>
#include <chrono>

#include "api.h"
#include "workers.h"

namespace hipkern::cpu {
namespace {

constexpr uintptr_t hipStreamPerThread = 2;  // The handles up to this one all stand for a default stream.
constexpr unsigned hipStreamNonBlocking = 0x1;
constexpr unsigned hipEventBlockingSync = 0x1, hipEventDisableTiming = 0x2, hipEventInterprocess = 0x4;
constexpr unsigned hipEventReleaseToDevice = 0x40000000, hipEventReleaseToSystem = 0x80000000;
// Marks an event that serves only to measure. Here it reads a clock that runs only while launches and copies do.
// That keeps the caller's overhead out of a measurement, as holding back a stream does on a GPU.
constexpr unsigned hipEventDisableSystemFence = 0x20000000;

struct Stream {
  int device;
};

struct Event {
  int device;
  unsigned flags;
  bool recorded;
  long long time_ns;
};

Handles<Stream>& streams = *new Handles<Stream>();
Handles<Event>& events = *new Handles<Event>();
std::atomic<long long> busy_ns{0};

long long now_ns() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

bool is_default(void* stream) { return reinterpret_cast<uintptr_t>(stream) <= hipStreamPerThread; }
int device_of(Stream* stream) { return is_default(stream) ? current_device() : stream->device; }

bool has_time(Event* event) {
  return events.contains(event) && event->recorded && !(event->flags & hipEventDisableTiming);
}

bool are_event_flags(unsigned flags) {
  const unsigned release = flags & (hipEventReleaseToDevice | hipEventReleaseToSystem | hipEventDisableSystemFence);
  if (flags & ~(release | hipEventBlockingSync | hipEventDisableTiming | hipEventInterprocess)) return false;
  return __builtin_popcount(release) <= 1 && (!(flags & hipEventInterprocess) || flags & hipEventDisableTiming);
}

Status check_stream(void* stream) { return is_stream(stream) ? hipSuccess : fail(hipErrorContextIsDestroyed); }
Status check_event(Event* event) { return events.contains(event) ? hipSuccess : fail(hipErrorInvalidHandle); }

}  // namespace

bool is_stream(void* stream) { return is_default(stream) || streams.contains(stream); }

BusyPeriod::BusyPeriod() : start_ns_(now_ns()) {}
BusyPeriod::~BusyPeriod() { busy_ns += now_ns() - start_ns_; }

HIP_ENTRY Status hipStreamCreateWithFlags(Stream** stream, unsigned flags) {
  if (!stream || flags & ~hipStreamNonBlocking) return fail(hipErrorInvalidValue);
  *stream = streams.add({current_device()});
  return hipSuccess;
}

HIP_ENTRY Status hipStreamDestroy(Stream* stream) {
  if (is_default(stream)) return fail(hipErrorInvalidHandle);
  return streams.destroy(stream) ? hipSuccess : fail(hipErrorContextIsDestroyed);
}

HIP_ENTRY Status hipStreamSynchronize(Stream* stream) {
  wait_for_launches();
  return check_stream(stream);
}

HIP_ENTRY Status hipStreamQuery(Stream* stream) {
  if (const Status status = check_stream(stream)) return status;
  return is_launch_running() ? hipErrorNotReady : hipSuccess;
}

HIP_ENTRY Status hipStreamWaitEvent(Stream* stream, Event* event, unsigned flags) {
  if (!events.contains(event) || !is_stream(stream)) return fail(hipErrorInvalidHandle);
  return flags ? fail(hipErrorInvalidValue) : hipSuccess;
}

HIP_ENTRY Status hipEventCreateWithFlags(Event** event, unsigned flags) {
  if (!event || !are_event_flags(flags)) return fail(hipErrorInvalidValue);
  *event = events.add({current_device(), flags, false, 0});
  return hipSuccess;
}

HIP_ENTRY Status hipEventDestroy(Event* event) {
  if (!event) return fail(hipErrorInvalidHandle);
  return events.destroy(event) ? hipSuccess : fail(hipErrorContextIsDestroyed);
}

HIP_ENTRY Status hipEventSynchronize(Event* event) { return check_event(event); }
HIP_ENTRY Status hipEventQuery(Event* event) { return check_event(event); }

HIP_ENTRY Status hipEventRecord(Event* event, Stream* stream) {
  if (const Status status = check_event(event)) return status;
  if (const Status status = check_stream(stream)) return status;
  if (event->device != device_of(stream)) return fail(hipErrorInvalidHandle);
  event->time_ns = event->flags & hipEventDisableSystemFence ? busy_ns.load() : now_ns();
  event->recorded = true;
  return hipSuccess;
}

HIP_ENTRY Status hipEventElapsedTime(float* milliseconds, Event* start, Event* stop) {
  if (!milliseconds) return fail(hipErrorInvalidValue);
  if (!has_time(start) || !has_time(stop) || start->device != stop->device) return fail(hipErrorInvalidHandle);
  *milliseconds = (stop->time_ns - start->time_ns) * 1e-6;
  return hipSuccess;
}

}  // namespace hipkern::cpu
