// Reading a file piece by piece, in constant memory. Every failure is an input::Error that names the file.
#pragma once

#include <cstdint>
#include <iterator>
#include <memory>
#include <string>
#include <string_view>

#include "hopcast/input/error.hpp"

struct gzFile_s;

namespace hopcast::input {

// Unzipped, if it is gzipped.
class Stream {
 public:
  // The most that one record may take: a line, a message, an event.
  static constexpr std::size_t kLongestRecord = 16 << 20;

  explicit Stream(std::string path);

  // The bytes that are in hand and not yet taken: at first, up to 64 KiB. Empty only at the end.
  std::string_view ahead() {
    if (next_ == block_.size()) refill();
    return std::string_view(block_).substr(next_);
  }
  void skip(std::size_t count);
  // Fewer at the end of the file.
  std::string take(std::size_t count);
  // With its newline, if it has one. Empty at the end.
  std::string take_line();
  void begin_record() { record_start_ = offset(); }

  const std::string& path() const { return path_; }
  std::uint64_t offset() const { return block_start_ + next_; }
  // Of the next byte, from 1.
  std::int64_t line() const { return line_; }

  // Takes bytes one at a time. A default one is the end.
  struct Iterator {
    using iterator_category = std::input_iterator_tag;
    using value_type = char;
    using difference_type = std::ptrdiff_t;
    using pointer = const char*;
    using reference = char;

    char operator*() const { return stream->block_[stream->next_]; }
    Iterator& operator++() {
      stream->line_ += stream->block_[stream->next_++] == '\n' ? 1 : 0;
      return *this;
    }
    bool operator==(const Iterator& /*end*/) const { return stream->ahead().empty(); }

    Stream* stream = nullptr;
  };

 private:
  void refill();

  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
  std::string block_;
  std::size_t next_ = 0;
  std::uint64_t block_start_ = 0;
  std::uint64_t record_start_ = 0;
  std::int64_t line_ = 1;
};

}  // namespace hopcast::input
