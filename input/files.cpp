#include "hopcast/input/files.hpp"

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <limits>
#include <utility>

#define CSV_IO_NO_THREAD
#include <memory>

#include <fmt/format.h>
#include <libfccp/csv.h>
#include <unistd.h>
#include <zlib.h>

namespace hopcast::input {
namespace {

template <std::size_t... Index>
void read_rows(const std::string& path, const std::string& text, const Names& columns, const CsvRow& row,
               std::index_sequence<Index...> /*columns*/) {
  io::CSVReader<sizeof...(Index), io::trim_chars<' ', '\t'>, io::double_quote_escape<',', '"'>, io::throw_on_overflow,
                io::single_and_empty_line_comment<'#'>>
      reader(path, text.data(), text.data() + text.size());
  try {
    reader.read_header(io::ignore_extra_column, std::string(columns[Index])...);
  } catch (const io::error::base&) {
    throw Error(path,
                fmt::format("the first line must be the header {}, with commas, in UTF-8", fmt::join(columns, ",")));
  }
  std::array<char*, sizeof...(Index)> cells = {};
  try {
    while (reader.read_row(cells[Index]...)) {
      if (((*cells[Index] != 0) || ...)) row(static_cast<int>(reader.get_file_line()), {cells[Index]...});
    }
  } catch (const io::error::base& error) {
    throw Error(path, error.what());
  }
}

}  // namespace

std::string read_file(const std::string& path, sim::Bytes limit) {
  // zlib passes a file that is not gzipped through as it is.
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  std::string text;
  std::vector<char> block(1 << 16);
  for (int count = 0; file && (count = gzread(file.get(), block.data(), block.size())) > 0;) {
    text.append(block.data(), count);
    if (text.size() > limit.count()) throw Error(path, "the file is over the limit of " + to_string(limit));
  }
  int status = Z_ERRNO;
  if (file) gzerror(file.get(), &status);
  if (status == Z_ERRNO) throw Error(path, "cannot be read: " + std::generic_category().message(errno));
  if (status != Z_OK) throw Error(path, "the gzip data is damaged or cut short");
  return text;
}

void replace_file(const std::string& path, std::string_view text) {
  std::error_code error;
  // A link is followed, and a device such as /dev/stdout is written to rather than replaced.
  const bool is_special = std::filesystem::is_other(path, error);
  const std::string target = is_special ? path : std::filesystem::weakly_canonical(path, error).string();
  const std::string partial = is_special ? path : fmt::format("{}.{}.partial", target, getpid());
  std::ofstream file(partial, std::ios::binary);
  file << text;
  file.close();
  error = file ? std::error_code() : std::error_code(errno, std::generic_category());
  if (!error && !is_special) std::filesystem::rename(partial, target, error);
  if (!error) return;
  const std::string cause = error.message();
  if (!is_special) std::filesystem::remove(partial, error);
  throw Error(path, "cannot be written: " + cause);
}

void read_csv(const std::string& path, const Names& columns, sim::Bytes limit, const CsvRow& row) {
  const std::string text = read_file(path, limit);
  switch (columns.size()) {
    case 4:
      return read_rows(path, text, columns, row, std::make_index_sequence<4>());
    case 6:
      return read_rows(path, text, columns, row, std::make_index_sequence<6>());
    case 7:
      return read_rows(path, text, columns, row, std::make_index_sequence<7>());
    default:
      throw std::invalid_argument("read_csv has no reader for that many columns");
  }
}

}  // namespace hopcast::input
