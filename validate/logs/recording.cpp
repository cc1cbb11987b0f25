#include "hopcast/validate/logs/recording.hpp"

#include <algorithm>
#include <regex>
#include <sstream>

#include <fmt/format.h>

#include "hopcast/input/files.hpp"
#include "hopcast/topology/import/paste.hpp"
#include "hopcast/validate/logs/serving_results.hpp"

namespace hopcast::validate {

// mpirun's "[1,0]<stdout>:" can come in the middle of a row; srun's "0:" only at its start.
Lines words_of(const std::string& text) {
  constexpr std::size_t kLongestLine = 2000;
  static const std::regex tags(R"(\[\d+,\d+\]<std\w+>:|^ *\d+: |\x1b\[[0-9;]*m|^\xef\xbb\xbf)");
  Lines lines;
  // The ranks of one job all count, so no label is dropped if there are several.
  const topology::Paste paste = topology::clean_paste(text, "the log");
  std::istringstream stream(paste.second_host ? text : fmt::format("{}", fmt::join(paste.lines, "\n")));
  for (std::string line; std::getline(stream, line);) {
    if (line.size() > kLongestLine || line.find("NCCL INFO") != std::string::npos) continue;
    std::istringstream words(std::regex_replace(line, tags, " "));
    std::vector<std::string> split(std::istream_iterator<std::string>(words), {});
    if (!split.empty()) lines.push_back(std::move(split));
  }
  return lines;
}

std::string joined(const std::vector<std::string>& words, std::size_t first) {
  return fmt::format("{}", fmt::join(words.begin() + std::min(first, words.size()), words.end(), " "));
}

std::vector<Recording> read_recordings(const std::string& path, const LogHints& hints,
                                       std::vector<std::string>& warnings) {
  const std::string text = input::read_file(path, sim::mebibytes(64));
  if (is_serving_result(text)) {
    throw input::Error(path,
                       "a serving benchmark names no GPU or layout, so give it to `hopcast calibrate` with --cluster, "
                       "--model and --deployment");
  }
  std::vector<Recording> recordings = recordings_in(text, path, hints, warnings);
  if (!recordings.empty()) return recordings;
  throw input::Error(
      path,
      "expected the output of hopcast-probe, nccl-tests, rccl-tests, nvbandwidth, p2pBandwidthLatencyTest or "
      "bandwidthTest --csv, in UTF-8");
}

std::vector<Recording> recordings_in(const std::string& text, const std::string& path, const LogHints& hints,
                                     std::vector<std::string>& warnings) {
  const auto has = [&](std::string_view mark) { return text.find(mark) != std::string::npos; };
  std::vector<Recording> recordings;
  if (has("\"hopcast-probe\"")) {
    recordings = {read_probe_file(input::Object::parse(text, path), warnings)};
  } else if (has("\"testcases\"")) {
    recordings = {read_nvbandwidth(input::Object::parse(text, path))};
  } else if (has("busbw") || has("nThread")) {
    recordings = read_nccl_tests(words_of(text), path, hints, warnings);
    for (Recording& recording : recordings) {
      recording.network = has("rovider is efa") ? "efa" : has("rovider is cxi") ? "slingshot" : "";
      recording.on_sockets = has("Using network Socket") || has("via NET/Socket");
    }
  } else if (has("P2P=")) {
    recordings = {read_p2p_test(words_of(text))};
  } else if (has("_memcpy_")) {
    recordings = {read_nvbandwidth(words_of(text))};
  } else if (has("bandwidthTest-")) {
    recordings = {read_bandwidth_test(words_of(text))};
  } else {
    return {};
  }
  std::erase_if(recordings, [](const Recording& recording) { return recording.measurements.empty(); });
  for (const Recording& recording : recordings) {
    if (!recording.early_end.empty())
      warnings.push_back(fmt::format("{}: it stops early, {}; what comes before is used", path, recording.early_end));
  }
  if (recordings.empty())
    throw input::Error(path, has("failure") ? "the test failed before it measured anything"
                                            : "it has no measurement that can be fitted");
  return recordings;
}

}  // namespace hopcast::validate
