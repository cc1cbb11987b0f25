#include "session.hpp"

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <utility>

namespace hopcast::probe {

Json summary_of(std::vector<double> microseconds) {
  std::ranges::sort(microseconds);
  const std::size_t last = microseconds.size() - 1;
  const double median = (microseconds[last / 2] + microseconds[(last + 1) / 2]) / 2;
  const double interquartile_range = microseconds[last - last / 4] - microseconds[last / 4];
  return {{"time_us", median}, {"spread", interquartile_range / median}, {"samples", microseconds.size()}};
}

double microseconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

std::vector<std::size_t> sizes_from(std::size_t least, std::size_t factor, const Options& options) {
  std::vector<std::size_t> sizes;
  for (std::size_t size = least; size <= options.largest; size *= factor) sizes.push_back(size);
  return sizes;
}

Session::Session(Options options, Json machine)
    : options_(std::move(options)), devices_(static_cast<int>(machine["gpus"].size())), results_(std::move(machine)) {
  set("complete", false);
  watcher_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
}

void Session::watch(const std::stop_token& stop) {
  constexpr std::chrono::milliseconds kTick(20);
  constexpr double kPatience = 5;
  std::uint64_t seen = 0;
  for (double idle_s = 0; !stop.stop_requested(); std::this_thread::sleep_for(kTick)) {
    const std::uint64_t now = progress_;
    idle_s = std::exchange(seen, now) == now ? idle_s + std::chrono::duration<double>(kTick).count() : 0;
    const double limit_s = options_.timeout_s * (patient_threads_ > 0 ? kPatience : 1);
    if (idle_s < limit_s || progress_ != seen) continue;
    // A stuck kernel cannot be called back, so the process has to go.
    const std::scoped_lock lock(mutex_);
    std::cerr << "error: " << doing_ << " made no progress for " << limit_s << " s; what finished is in "
              << options_.output << std::endl;
    std::_Exit(kFailed);
  }
}

Json Session::time(const std::function<void()>& work) {
  work();
  return repeat([&] { return microseconds_of(work); });
}

Json Session::repeat(const std::function<double()>& measure) {
  std::vector<double> times;
  for (int count = 0; count < options_.repeats; ++count, mark_progress()) times.push_back(measure());
  return summary_of(std::move(times));
}

void Session::patiently(const std::function<void()>& work) {
  ++patient_threads_;
  const std::shared_ptr<void> at_end(nullptr, [this](void*) {
    mark_progress();
    --patient_threads_;
  });
  work();
}

void Session::add(const std::string& list, Json keys, const Json& timing) {
  keys.update(timing);
  const std::scoped_lock lock(mutex_);
  results_[list].push_back(std::move(keys));
}

void Session::set(const std::string& key, Json value) {
  const std::scoped_lock lock(mutex_);
  results_[key] = std::move(value);
  save();
}

void Session::series(const std::string& name, const std::function<void()>& work) {
  {
    const std::scoped_lock lock(mutex_);
    doing_ = name;
  }
  mark_progress();
  if (options_.process == 0) std::cerr << name << std::endl;
  try {
    work();
  } catch (const Unsupported& reason) {
    if (options_.process == 0) std::cerr << "  skipped: " << reason.what() << std::endl;
    add("skipped", {{"what", name}}, {{"reason", reason.what()}});
  }
  const std::scoped_lock lock(mutex_);
  save();
}

void Session::save() {
  if (options_.process != 0) return;
  const std::string partial = options_.output + ".partial";
  std::ofstream file(partial);
  file << results_.dump(1, ' ', false, Json::error_handler_t::replace) << "\n";
  file.close();
  if (!file) throw std::invalid_argument(options_.output + ": cannot be written");
  std::error_code absent;
  if (const auto old = std::filesystem::status(options_.output, absent); std::filesystem::exists(old))
    std::filesystem::permissions(partial, old.permissions());
  std::filesystem::rename(partial, options_.output);
}

}  // namespace hopcast::probe
