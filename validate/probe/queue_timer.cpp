#include "queue_timer.hpp"

#include "steps.hpp"

namespace hopcast::probe {
namespace {

// The stream does nothing more for as long as this lives.
class Hold {
 public:
  Hold(int& released, const Stream& stream) : released_(released) {
    released_ = 0;
    launch_hold(&released, stream.get());
  }
  Hold(const Hold&) = delete;
  ~Hold() { released_ = 1; }

 private:
  std::atomic_ref<int> released_;
};

}  // namespace

QueueTimer::QueueTimer(Stream stream) : stream_(std::move(stream)) {}

Json QueueTimer::time_each(Session& session, int count, const std::function<void()>& issue) const {
  // A first use may load a kernel, which would wait for the hold.
  issue();
  await(stream_);
  return session.repeat([&] { return microseconds_of_all(count, issue) / count; });
}

double QueueTimer::microseconds_of_all(int count, const std::function<void()>& issue) const {
  {
    const Hold hold(*reinterpret_cast<int*>(released_.get()), stream_);
    // The first after the hold also pays for the change from one engine to another.
    issue();
    record(start_, stream_);
    for (int i = 0; i < count; ++i) issue();
    record(end_, stream_);
  }
  await(stream_);
  float milliseconds = 0;
  HOPCAST_CHECK(cudaEventElapsedTime(&milliseconds, start_.get(), end_.get()));
  return 1000.0 * milliseconds;
}

}  // namespace hopcast::probe
