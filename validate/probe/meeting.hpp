// How the processes of one launch come to share NCCL's id, with nothing in common but a folder.
//
// Each process leaves an empty file of a new name there, and the first writes the id into every such file. So no
// process can take an earlier launch's id, no name depends on an environment that may differ between nodes, and none
// looks for a file that is not there yet, whose absence NFS would remember. Whoever has the id can join the
// communicator, so only the user may read the folder and its files.
#pragma once

#include <filesystem>
#include <thread>

#include <nccl.h>

namespace hopcast::probe {

// For the first process. It answers the others for as long as it lives, and then removes the folder.
class MeetingHost {
 public:
  MeetingHost(std::filesystem::path folder, const ncclUniqueId& id);
  MeetingHost(const MeetingHost&) = delete;
  ~MeetingHost();

 private:
  std::filesystem::path folder_;
  std::jthread answering_;
};

// For every other process. It blocks until the first has answered.
ncclUniqueId ask_for_id(const std::filesystem::path& folder);

}  // namespace hopcast::probe
