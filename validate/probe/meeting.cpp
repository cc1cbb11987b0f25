#include "meeting.hpp"

#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <set>
#include <stdexcept>

#include <sys/stat.h>
#include <unistd.h>

namespace hopcast::probe {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::milliseconds kPause(50);

// Makes the folder if need be, and in it an empty file that only the user can read.
fs::path leave_request(const fs::path& folder) {
  const auto refuse = [&](const std::string& cause) {
    throw std::invalid_argument(folder.string() + ": the processes cannot meet in this folder: " + cause);
  };
  if (mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) refuse(std::strerror(errno));
  std::string path = folder / "XXXXXX";
  const int file = mkstemp(path.data());
  if (file < 0) refuse(std::strerror(errno));
  close(file);
  // The owners are compared with each other and not with the user's own number, which a file server may translate.
  struct stat of_file = {};
  struct stat of_folder = {};
  const bool is_own = stat(path.c_str(), &of_file) == 0 && lstat(folder.c_str(), &of_folder) == 0 &&
                      of_folder.st_uid == of_file.st_uid && (of_folder.st_mode & (S_IWGRP | S_IWOTH)) == 0;
  if (!is_own) {
    fs::remove(path);
    refuse("other users can write in it; remove it, or give another --output");
  }
  return path;
}

void answer_requests(const std::stop_token& stop, const fs::path& folder, const ncclUniqueId& id) {
  std::set<fs::path> answered;
  for (; !stop.stop_requested(); std::this_thread::sleep_for(kPause)) {
    // What fails now is tried again in the next round.
    std::error_code ignored;
    for (fs::directory_iterator entry(folder, ignored); entry != fs::directory_iterator(); entry.increment(ignored)) {
      if (answered.contains(entry->path())) continue;
      std::fstream request(entry->path(), std::ios::in | std::ios::out | std::ios::binary);
      if (request.write(id.internal, sizeof id.internal).flush()) answered.insert(entry->path());
    }
  }
}

}  // namespace

MeetingHost::MeetingHost(fs::path folder, const ncclUniqueId& id) : folder_(std::move(folder)) {
  // This makes the folder and checks it, as for any other process.
  leave_request(folder_);
  answering_ = std::jthread(answer_requests, folder_, id);
}

MeetingHost::~MeetingHost() {
  answering_.request_stop();
  answering_.join();
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

ncclUniqueId ask_for_id(const fs::path& folder) {
  const fs::path request = leave_request(folder);
  ncclUniqueId id = {};
  // NFS checks for changes each time that a file is opened.
  while (!std::ifstream(request, std::ios::binary).read(id.internal, sizeof id.internal))
    std::this_thread::sleep_for(kPause);
  return id;
}

}  // namespace hopcast::probe
