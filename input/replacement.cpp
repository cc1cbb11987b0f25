#include "hopcast/input/replacement.hpp"

#include <cerrno>
#include <utility>

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

namespace hopcast::input {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_to_write(const std::string& path, int cause) {
  throw Error(path, "cannot be written: " + std::generic_category().message(cause));
}

void write_and_close(int descriptor, std::string_view text, const std::string& path) {
  int cause = 0;
  while (!text.empty() && cause == 0) {
    const ssize_t count = write(descriptor, text.data(), text.size());
    if (count < 0 && errno != EINTR) cause = errno;
    if (count > 0) text.remove_prefix(count);
  }
  // A network file system may report a full disk only here.
  if (close(descriptor) != 0 && cause == 0) cause = errno;
  if (cause != 0) fail_to_write(path, cause);
}

// The standard stream that goes to this file, as it does for /dev/stdout. Replacing the file would lose the answer, or
// the log that it is appended to.
std::optional<int> standard_stream_to(const std::string& path) {
  struct stat file = {};
  if (stat(path.c_str(), &file) != 0) return std::nullopt;
  for (const int descriptor : {STDOUT_FILENO, STDERR_FILENO}) {
    struct stat stream = {};
    if (fstat(descriptor, &stream) == 0 && stream.st_dev == file.st_dev && stream.st_ino == file.st_ino)
      return descriptor;
  }
  return std::nullopt;
}

bool is_stream(const std::string& path) {
  std::error_code ignored;
  return fs::is_other(path, ignored) || standard_stream_to(path);
}

void write_to_stream(const std::string& path, std::string_view text) {
  const std::optional<int> standard = standard_stream_to(path);
  const int descriptor = standard ? dup(*standard) : open(path.c_str(), O_WRONLY | O_CLOEXEC);
  if (descriptor < 0) fail_to_write(path, errno);
  write_and_close(descriptor, text, path);
}

// Where a chain of links ends, whether or not a file is there yet.
fs::path behind_links(const std::string& path) {
  constexpr int kMostLinks = 40;  // as in Linux
  std::error_code ignored;
  fs::path target = path;
  for (int links = 0; fs::is_symlink(target, ignored); ++links) {
    if (links == kMostLinks) fail_to_write(path, ELOOP);
    target = target.parent_path() / fs::read_symlink(target, ignored);
  }
  return target;
}

void keep_owner_and_mode(int descriptor, const fs::path& replaced) {
  struct stat old = {};
  if (stat(replaced.c_str(), &old) != 0) return;
  // Only root may give a file away, but any member of its group may keep that.
  [[maybe_unused]] const bool is_kept =
      fchown(descriptor, old.st_uid, old.st_gid) == 0 || fchown(descriptor, geteuid(), old.st_gid) == 0;
  fchmod(descriptor, old.st_mode & ALLPERMS);
}

}  // namespace

Replacement::~Replacement() {
  std::error_code ignored;
  for (const Draft& draft : drafts_) fs::remove(draft.temporary, ignored);
  // A folder that holds anything is not removed.
  for (; !new_folders_.empty(); new_folders_.pop_back()) fs::remove(new_folders_.back(), ignored);
}

// If this fails, so does the file, with the cause.
void Replacement::make_folders(const fs::path& folder) {
  std::error_code ignored;
  fs::path so_far;
  for (const fs::path& part : folder) {
    so_far /= part;
    if (fs::create_directory(so_far, ignored)) new_folders_.push_back(so_far);
  }
}

// On a shared file system, a process of another host may have the same id and so have taken a name.
int Replacement::create_draft(const fs::path& target, const std::string& spelling) {
  while (true) {
    const fs::path temporary = target.parent_path() / fmt::format(".hopcast-{}-{}", getpid(), next_number_++);
    const int descriptor = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, DEFFILEMODE);
    if (descriptor < 0 && errno == EEXIST) continue;
    if (descriptor < 0) fail_to_write(spelling, errno);
    drafts_.push_back({temporary, target});
    return descriptor;
  }
}

void Replacement::add(const NewFile& file) {
  if (is_stream(file.path)) {
    piped_.push_back({file.path, std::string(file.text)});
    return;
  }
  if (!signals_) signals_.emplace();
  const fs::path target = behind_links(file.path);
  if (file.makes_folder) make_folders(target.parent_path());
  check_writable(file.path);
  const int descriptor = create_draft(target, file.path);
  keep_owner_and_mode(descriptor, target);
  write_and_close(descriptor, file.text, file.path);
  stop_if_signalled();
}

void Replacement::commit() {
  stop_if_signalled();
  for (; !drafts_.empty(); drafts_.pop_back()) {
    const Draft& draft = drafts_.back();
    if (rename(draft.temporary.c_str(), draft.target.c_str()) != 0) fail_to_write(draft.target, errno);
  }
  // A pipe may block for ever, so signals must end the program again.
  signals_.reset();
  for (const Piped& file : std::exchange(piped_, {})) write_to_stream(file.path, file.text);
}

void Replacement::stop_if_signalled() const {
  if (signals_ && signals_->has_arrived()) throw WriteInterrupted("interrupted", "no file was changed");
}

void replace_now(const NewFile& file) {
  Replacement replacement;
  replacement.add(file);
  replacement.commit();
}

void check_writable(const std::string& path) {
  if (is_stream(path)) return;
  const fs::path target = behind_links(path);
  if (std::error_code ignored; fs::is_directory(target, ignored)) fail_to_write(path, EISDIR);
  if (access((target.parent_path() / ".").c_str(), W_OK) != 0) fail_to_write(path, errno);
  // Renaming could replace a read-only file, but its owner does not want that.
  if (access(target.c_str(), W_OK) != 0 && (errno != ENOENT || path.empty())) fail_to_write(path, errno);
}

}  // namespace hopcast::input
