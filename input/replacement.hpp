// Replacing files so that neither a failure nor a signal leaves one half written.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hopcast/input/error.hpp"
#include "hopcast/input/held_signals.hpp"

namespace hopcast::input {

struct NewFile {
  std::string path;
  std::string_view text;
  bool makes_folder = false;  // if it has none yet
};

struct WriteInterrupted : Error {
  using Error::Error;
};

// Each file is drafted beside its place, and `commit` moves them all there. Until then an error or a signal such as
// SIGINT leaves all the old files and nothing new. A replaced file keeps its mode, and a link to it stays a link. A
// device, a pipe or the program's own standard output is written to rather than replaced. Failures are input::Error.
class Replacement {
 public:
  Replacement() = default;
  Replacement(const Replacement&) = delete;
  ~Replacement();

  void add(const NewFile& file);
  void commit();
  // Signals wait while there are drafts to remove, so long work must call this often. Throws WriteInterrupted.
  void stop_if_signalled() const;

 private:
  struct Draft {
    std::filesystem::path temporary;
    std::filesystem::path target;
  };

  struct Piped {
    std::string path;
    std::string text;
  };

  void make_folders(const std::filesystem::path& folder);
  int create_draft(const std::filesystem::path& target, const std::string& spelling);

  std::optional<HeldSignals> signals_;
  std::vector<Draft> drafts_;  // that are not in place yet
  std::vector<std::filesystem::path> new_folders_;
  std::vector<Piped> piped_;
  int next_number_ = 0;
};

// One file, at once.
void replace_now(const NewFile& file);

// Throws input::Error if it is already plain that the file cannot be written.
void check_writable(const std::string& path);

}  // namespace hopcast::input
