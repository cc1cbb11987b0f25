// The files that one command reads and writes, kept together so that no output can replace an input.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <utility>

#include <sys/types.h>

#include "hopcast/input/replacement.hpp"

namespace hopcast::input {

// Files are told apart by device and inode, so links and other spellings of a path are seen through. Every conflict is
// an input::Error. Any thread may add inputs, and only one may add outputs.
class CommandFiles {
 public:
  void add_input(const std::string& path);
  // A pipe can be read only once, so what `read` gave is kept for a command that opens its inputs again.
  std::string read_input(const std::string& path, const std::function<std::string()>& read);

  // Tells of an output before the work begins, so that a mistake is refused at once.
  void expect_output(const std::string& path, const std::string& flag);
  void add_output(const NewFile& file);
  // Until this, no output is in its place.
  void commit_outputs();
  void stop_if_signalled() const { outputs_.stop_if_signalled(); }

 private:
  using FileId = std::pair<dev_t, ino_t>;

  void refuse_if_input(const std::string& output, const std::string& flag);

  std::mutex mutex_;                      // guards the next two
  std::map<FileId, std::string> inputs_;  // with the path that each was given by
  std::map<FileId, std::string> piped_texts_;
  std::map<std::string, std::string> expected_;  // paths, by flag
  std::set<std::string> places_;                 // of outputs_, as canonical paths
  Replacement outputs_;
};

// While it lives, whatever its thread reads through this folder is an input of `files`, and what it gives to
// replace_file waits there. Paths turn up deep in other files, as a job's expert_load does, which is why `files` is
// found through the thread and not handed down through every reader. With null, nothing is noted.
class FileScope {
 public:
  explicit FileScope(CommandFiles* files);
  FileScope(const FileScope&) = delete;
  ~FileScope();

 private:
  CommandFiles* outer_;
};

// Of this thread's newest scope, or null.
CommandFiles* files_in_scope();

// As replace_file, for a file that may need its folder made.
void write_output(const NewFile& file);

}  // namespace hopcast::input
