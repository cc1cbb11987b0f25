// Times short work without the host's part in it, by the method of NVIDIA's nvbandwidth: a kernel holds the stream
// until all the work is queued, and events on either side of the work give its time.
#pragma once

#include "session.hpp"

namespace hopcast::probe {

class QueueTimer {
 public:
  // The stream's device must be current, here and in each call.
  explicit QueueTimer(Stream stream);

  // The time of one of `count` in a row. `issue` must not block, and `count` must be well under the thousand or so that
  // a stream can have waiting.
  Json time_each(Session& session, int count, const std::function<void()>& issue) const;

 private:
  double microseconds_of_all(int count, const std::function<void()>& issue) const;

  Stream stream_;
  Buffer released_ = pinned_buffer(sizeof(int));
  Event start_ = make_event(cudaEventDefault);
  Event end_ = make_event(cudaEventDefault);
};

}  // namespace hopcast::probe
