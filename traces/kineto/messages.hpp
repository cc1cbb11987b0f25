// What each communication kernel moved, from its own arguments or from the host's call that launched it.
#pragma once

#include "hopcast/traces/kineto/events.hpp"

namespace hopcast::traces {

class KernelMessages {
 public:
  // Refers to both, and sorts the file's calls. Messages and groups are added to the recording.
  KernelMessages(KinetoFile& file, Recording& recording);

  // `launch` may be null.
  int message_of(const GpuEvent& kernel, const HostCall* launch);
  // The widest collective call that the host was in; null if none.
  const CollectiveCall* call_around(const HostCall& call) const;
  // Adds those that the recording does not yet have.
  void add_warnings() const;

 private:
  std::vector<const CollectiveCall*> calls_around(const HostCall& call) const;
  int group_of(const CallDetail& detail);

  const KinetoFile& file_;
  Recording& recording_;
  bool assumes_groups_ = false;
  bool has_misnamed_ = false;
};

}  // namespace hopcast::traces
