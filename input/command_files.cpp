#include "hopcast/input/command_files.hpp"

#include <filesystem>
#include <optional>

#include <fmt/core.h>
#include <sys/stat.h>

#include "hopcast/input/error.hpp"

namespace hopcast::input {
namespace {

CommandFiles*& newest_files() {
  thread_local CommandFiles* files = nullptr;
  return files;
}

// Follows links. Empty if nothing is there.
std::optional<struct stat> status_of(const std::string& path) {
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0) return std::nullopt;
  return status;
}

// The same for every spelling of a place, even if no file is there yet.
std::string canonical_place(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::weakly_canonical(std::filesystem::absolute(path, ignored), ignored);
}

// A device or a pipe loses nothing by being written to.
bool can_be_replaced(const std::string& path) {
  std::error_code ignored;
  return !std::filesystem::is_other(path, ignored);
}

}  // namespace

void CommandFiles::refuse_if_input(const std::string& output, const std::string& flag) {
  const std::optional<struct stat> status = status_of(output);
  if (!status) return;
  const std::scoped_lock lock(mutex_);
  const auto input = inputs_.find({status->st_dev, status->st_ino});
  if (input == inputs_.end()) return;
  throw Error(flag, fmt::format("that would overwrite the input {}; name another file", printable(input->second)));
}

void CommandFiles::add_input(const std::string& path) {
  const std::optional<struct stat> status = status_of(path);
  if (!status || !S_ISREG(status->st_mode)) return;
  {
    const std::scoped_lock lock(mutex_);
    inputs_.try_emplace({status->st_dev, status->st_ino}, path);
  }
  for (const auto& [flag, output] : expected_) refuse_if_input(output, flag);
}

std::string CommandFiles::read_input(const std::string& path, const std::function<std::string()>& read) {
  const std::optional<struct stat> status = status_of(path);
  if (!status || S_ISREG(status->st_mode)) {
    add_input(path);
    return read();
  }
  const FileId id = {status->st_dev, status->st_ino};
  const std::scoped_lock lock(mutex_);
  if (!piped_texts_.contains(id)) piped_texts_.emplace(id, read());
  return piped_texts_.at(id);
}

void CommandFiles::expect_output(const std::string& path, const std::string& flag) {
  refuse_if_input(path, flag);
  check_writable(path);
  for (const auto& [other_flag, other_path] : expected_) {
    if (can_be_replaced(path) && canonical_place(path) == canonical_place(other_path))
      throw Error(flag, fmt::format("{} writes that file too; name another", other_flag));
  }
  expected_[flag] = path;
}

void CommandFiles::add_output(const NewFile& file) {
  refuse_if_input(file.path, file.path);
  if (can_be_replaced(file.path) && !places_.insert(canonical_place(file.path)).second)
    throw Error(file.path, "two outputs would be written to this file; name another");
  outputs_.add(file);
}

void CommandFiles::commit_outputs() {
  // An input may have been read after an output was added.
  for (const std::string& place : places_) refuse_if_input(place, place);
  outputs_.commit();
}

FileScope::FileScope(CommandFiles* files) : outer_(std::exchange(newest_files(), files)) {}

FileScope::~FileScope() { newest_files() = outer_; }

CommandFiles* files_in_scope() { return newest_files(); }

void write_output(const NewFile& file) {
  if (CommandFiles* files = files_in_scope()) return files->add_output(file);
  replace_now(file);
}

}  // namespace hopcast::input
