#include "hopcast/traces/recorded/load.hpp"

#include <algorithm>
#include <filesystem>
#include <functional>

#include <fmt/core.h>

#include "hopcast/input/command_files.hpp"
#include "hopcast/traces/recorded/matching.hpp"
#include "hopcast/traces/recorded/pasted.hpp"

namespace hopcast::traces {
namespace {

namespace fs = std::filesystem;

struct Found {
  std::string path;
  std::optional<Format> format;  // none if the beginning of the file does not tell
};

bool opens_workload(std::string_view head) {
  for (int line = 0; line < 20 && !head.empty(); ++line) {
    const std::size_t end = std::min(head.find('\n'), head.size() - 1) + 1;
    const std::string text = plain_text(std::string(head.substr(0, end)));
    const std::vector<std::string_view> words = words_in(text);
    if (!words.empty() && is_simai_policy(words[0])) return true;
    head.remove_prefix(end);
  }
  return false;
}

std::optional<Format> format_of(const std::string& path) {
  // Each file is opened once to tell its format and again to read it.
  if (std::error_code error; fs::is_other(path, error))
    throw input::Error(path, "a trace cannot come from a pipe or a device; save it as a file");
  // This look must not count as reading an input, or a report that was saved in the folder could not be overwritten.
  const input::FileScope unnoted(nullptr);
  input::Stream stream(path);
  const std::string_view head = stream.ahead();
  if (head.starts_with("\xff\xfe") || head.starts_with("\xfe\xff"))
    throw input::Error(path, "the file is in UTF-16; save it as UTF-8");
  constexpr std::size_t kTarMagicOffset = 257;
  if (head.substr(std::min(kTarMagicOffset, head.size())).starts_with("ustar") || head.starts_with("PK\x03\x04"))
    throw input::Error(path, "this is an archive; unpack it and give the folder");
  if (path.ends_with(".et") || path.ends_with(".et.gz")) return Format::chakra;
  if (head.find("NCCL INFO") != std::string_view::npos) return Format::nccl_log;
  if (const auto start = json_start(head)) {
    // ASTRA-sim's map of groups has numbers for keys.
    const std::string_view key = head.substr(std::min(head.find('"', *start), head.size() - 1) + 1);
    return whole_number(key.substr(0, key.find('"'))) ? Format::chakra : Format::kineto;
  }
  if (opens_workload(head)) return Format::simai;
  if (head.starts_with("comm_type,comm_group")) {
    throw input::Error(path,
                       "this is AICB's table of measured collectives, which has no compute and no ranks; "
                       "give the workload (.txt) that it ran");
  }
  // No text has the small bytes of which protobuf's tags and lengths are made.
  if (std::ranges::any_of(head.substr(0, 256), [](unsigned char byte) { return byte < 7; })) return Format::chakra;
  return std::nullopt;
}

Paths files_in(const fs::path& folder, const std::string& prefix) {
  Paths files;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder.empty() ? "." : folder, error)) {
    const std::string name = entry.path().filename().string();
    if (entry.is_regular_file(error) && !name.starts_with('.') && name.starts_with(prefix))
      files.push_back((folder / name).string());
  }
  std::ranges::sort(files);
  return files;
}

std::vector<Found> expand(const std::string& argument) {
  std::error_code error;
  const fs::path path = argument;
  const bool is_folder = fs::is_directory(path, error);
  Paths files;
  if (is_folder) files = files_in(path, "");
  if (!fs::exists(path, error)) files = files_in(path.parent_path(), path.filename().string() + ".");
  if (!is_folder && files.empty()) return {{argument, format_of(argument)}};
  std::vector<Found> found;
  for (const std::string& file : files) {
    if (const std::optional<Format> format = format_of(file)) found.push_back({file, format});
  }
  if (found.empty()) throw input::Error(argument, "no file there is a trace");
  // A profiler's folder often holds the job's log as well.
  const auto is_trace = [](const Found& file) {
    return file.format == Format::kineto || file.format == Format::chakra;
  };
  if (std::ranges::any_of(found, is_trace)) std::erase_if(found, std::not_fn(is_trace));
  return found;
}

Recording read_as(Format format, const Paths& files, std::optional<int> step) {
  if (step && format != Format::kineto) throw input::Error("--step", "only a PyTorch profiler trace has steps");
  switch (format) {
    case Format::kineto:
      return read_kineto(files, step);
    case Format::chakra:
      return read_chakra(files);
    case Format::nccl_log:
      return read_nccl_log(files);
    default:
      if (files.size() > 1) throw input::Error(files[1], "a SimAI workload is one file, and there is also " + files[0]);
      return read_simai(files[0]);
  }
}

}  // namespace

Recording load_recording(const Paths& arguments, std::optional<int> step) {
  Paths files;
  Format format = Format::nccl_log;
  for (const std::string& argument : arguments) {
    for (const Found& found : expand(argument)) {
      // NCCL's first line can come late in a log.
      const Format its = found.format.value_or(Format::nccl_log);
      if (!files.empty() && its != format) {
        throw input::Error(found.path, fmt::format("it is not of the same format as {} ({}); "
                                                   "give the files of one recording",
                                                   files[0], name_of(format)));
      }
      if (std::ranges::find(files, found.path) != files.end()) throw input::Error(found.path, "it is given twice");
      format = its;
      files.push_back(found.path);
    }
  }
  const std::string source = arguments.at(0) + (arguments.size() > 1 ? " and others" : "");
  try {
    Recording recording = read_as(format, files, step);
    recording.format = format;
    recording.source = source;
    match_ranks(recording);
    return recording;
  } catch (const sim::ClockOverflow&) {
    throw input::Error(source, "its times span more than 100 days, so some of them are damaged");
  }
}

}  // namespace hopcast::traces
