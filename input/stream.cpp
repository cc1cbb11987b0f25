#include "hopcast/input/stream.hpp"

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include <fmt/core.h>
#include <zlib.h>

#include "hopcast/input/command_files.hpp"

namespace hopcast::input {

Stream::Stream(std::string path) : path_(std::move(path)), file_(gzopen(path_.c_str(), "rb"), gzclose) {
  if (!file_) throw Error(path_, "cannot be read: " + std::generic_category().message(errno));
  if (CommandFiles* files = files_in_scope()) files->add_input(path_);
}

void Stream::refill() {
  if (offset() - record_start_ > kLongestRecord) {
    throw Error(fmt::format("{}:{}", path_, line_),
                fmt::format("one record is over the limit of {} MiB", kLongestRecord >> 20));
  }
  block_start_ += std::exchange(next_, 0);
  block_.resize(1 << 16);
  block_.resize(std::max(0, gzread(file_.get(), block_.data(), block_.size())));
  int status = Z_OK;
  gzerror(file_.get(), &status);
  if (status == Z_ERRNO) throw Error(path_, "cannot be read: " + std::generic_category().message(errno));
  if (status != Z_OK) throw Error(path_, "the gzip data is damaged or cut short");
}

void Stream::skip(std::size_t count) {
  const std::string_view skipped = ahead().substr(0, count);
  line_ += std::ranges::count(skipped, '\n');
  next_ += skipped.size();
}

std::string Stream::take(std::size_t count) {
  std::string text;
  while (text.size() < count && !ahead().empty()) {
    const std::string_view part = ahead().substr(0, count - text.size());
    text += part;
    skip(part.size());
  }
  return text;
}

std::string Stream::take_line() {
  begin_record();
  std::string text;
  while (!text.ends_with('\n') && !ahead().empty()) text += take(std::min(ahead().find('\n'), ahead().size() - 1) + 1);
  return text;
}

}  // namespace hopcast::input
