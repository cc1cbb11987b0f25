// Reads the files and folders that `doctor` is given.
#include "hopcast/input/files.hpp"

#include <algorithm>
#include <filesystem>

#include <fmt/core.h>

#include "hopcast/validate/doctor/intake.hpp"

namespace hopcast::validate {
namespace {

void add_text(MachineFiles& files, const std::string& text, const std::string& path, const LogHints& hints,
              std::vector<std::string>& warnings) {
  std::vector<Recording> recordings = recordings_in(text, path, hints, warnings);
  if (!add_to_survey(files.survey, text, path) && recordings.empty()) {
    topology::refuse_format(path,
                            "a log of NCCL_DEBUG=INFO, nccl-tests, rccl-tests, nvbandwidth, bandwidthTest, "
                            "p2pBandwidthLatencyTest or hopcast-probe");
  }
  for (Recording& recording : recordings) {
    const std::size_t kernels = std::erase_if(recording.measurements, [](const Measurement& each) {
      return std::holds_alternative<traces::Kernel>(each.what);
    });
    if (kernels > 0 && recording.measurements.empty()) throw input::Error(path, "it times no copy and no collective");
    files.recordings.emplace_back(path, std::move(recording));
  }
}

}  // namespace

std::vector<std::string> files_beneath(const std::string& folder) {
  constexpr std::size_t kMostFiles = 50'000;
  std::vector<std::string> paths;
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    std::error_code ignored;
    if (entry->path().filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (entry->is_regular_file(ignored)) {
      paths.push_back(entry->path());
    }
    if (paths.size() > kMostFiles) throw input::Error(folder, fmt::format("the limit is {} files", kMostFiles));
  }
  if (error) throw input::Error(folder, "cannot be read: " + error.message());
  std::ranges::sort(paths);
  return paths;
}

void add_machine_file(MachineFiles& files, const std::string& path, const LogHints& hints,
                      std::vector<std::string>& warnings) {
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored))
    return add_machine_folder(files, path, hints, warnings);
  add_text(files, input::read_file(path, topology::kLargestTopologyFile), path, hints, warnings);
}

void add_machine_folder(MachineFiles& files, const std::string& folder, const LogHints& hints,
                        std::vector<std::string>& warnings) {
  constexpr std::size_t kMostWarnings = 10;
  std::vector<std::string> own;
  int used = 0;
  for (const std::string& path : files_beneath(folder)) {
    try {
      add_machine_file(files, path, hints, own);
      ++used;
    } catch (const input::Error& error) {
      own.push_back(fmt::format("{}; it is passed over", error.what()));
    }
  }
  if (used == 0)
    throw input::Error(folder, own.empty() ? "the folder is empty" : "no file in it can be used; " + own[0]);
  if (own.size() > kMostWarnings) {
    const std::size_t more = own.size() - kMostWarnings;
    own.resize(kMostWarnings);
    own.push_back(
        fmt::format("{}: its files have {} more warnings, which a run on fewer of them would show", folder, more));
  }
  warnings.insert(warnings.end(), own.begin(), own.end());
}

Baseline read_baseline(const std::string& path, const LogHints& hints, std::vector<std::string>& warnings) {
  Baseline baseline = {.source = path};
  MachineFiles files;
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored)) {
    add_machine_folder(files, path, hints, warnings);
  } else if (const std::string text = input::read_file(path, topology::kLargestTopologyFile);
             text.find("\"constants\"") == std::string::npos) {
    add_text(files, text, path, hints, warnings);
  } else {
    const input::Object file = input::Object::parse(text, path);
    cost_models::Profile profile = cost_models::Profile::defaults();
    profile.apply(file, cost_models::Basis::calibrated);
    baseline.timings = read_timings(file);
    if (baseline.timings.empty()) baseline.profile = std::move(profile);
  }
  baseline.recordings = std::move(files.recordings);
  for (const auto& [source, recording] : baseline.recordings) add_timings(baseline.timings, recording);
  return baseline;
}

}  // namespace hopcast::validate
