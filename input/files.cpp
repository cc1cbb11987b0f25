#include "hopcast/input/files.hpp"

#include <cerrno>
#include <memory>
#include <system_error>

#include <zlib.h>

#include "hopcast/input/command_files.hpp"

namespace hopcast::input {
namespace {

std::string unzipped_text(const std::string& path, sim::Bytes limit) {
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

}  // namespace

std::string read_file(const std::string& path, sim::Bytes limit) {
  const auto read = [&] { return unzipped_text(path, limit); };
  CommandFiles* files = files_in_scope();
  return files != nullptr ? files->read_input(path, read) : read();
}

void replace_file(const std::string& path, std::string_view text) { write_output({path, text}); }

}  // namespace hopcast::input
