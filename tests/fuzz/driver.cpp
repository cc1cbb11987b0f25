// What libFuzzer calls. It works in the current folder, and tools/fuzz sets these:
//   HOPCAST_FUZZ_TARGET   the target's name; without it, the names are listed
//   HOPCAST_FUZZ_SECONDS  the CPU time after which to stop, since libFuzzer's own limits are of the time on the wall
#include <algorithm>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <fstream>

#include <fmt/core.h>
#include <sys/time.h>

#include "tests/fuzz/mutation.hpp"
#include "tests/fuzz/targets.hpp"

namespace hopcast::fuzz {
namespace {

// Of CPU time on one input, which the sanitizers make some thirty times as long as a user would wait.
constexpr int kHangSeconds = 20;

Target target_named(const char* name) {
  for (const Target& target : targets()) {
    if (name == nullptr) fmt::print("{}\n", target.name);
    if (name != nullptr && target.name == name) return target;
  }
  if (name != nullptr) fmt::print(stderr, "There is no target '{}'.\n", name);
  std::exit(name == nullptr ? EXIT_SUCCESS : EXIT_FAILURE);
}

const Target& chosen_target() {
  static const Target target = target_named(std::getenv("HOPCAST_FUZZ_TARGET"));
  return target;
}

void write_inputs(const std::vector<std::string>& inputs, const std::string& prefix) {
  for (std::size_t index = 0; index < inputs.size(); ++index)
    std::ofstream(prefix + std::to_string(index), std::ios::binary) << inputs[index];
}

// Zero calls it off. libFuzzer takes the abort for a crash, so it shows the stack and keeps the input.
void abort_after(int cpu_seconds) {
  std::signal(SIGPROF, [](int /*signal*/) { std::abort(); });
  const itimerval timer = {.it_value = {.tv_sec = cpu_seconds}};
  setitimer(ITIMER_PROF, &timer, nullptr);
}

void stop_if_time_is_spent() {
  const char* const seconds = std::getenv("HOPCAST_FUZZ_SECONDS");
  // On this signal libFuzzer prints its figures and exits.
  if (seconds != nullptr && std::clock() / CLOCKS_PER_SEC >= std::atol(seconds)) std::raise(SIGUSR1);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these names are libFuzzer's
extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

extern "C" int LLVMFuzzerInitialize(int* /*count*/, char*** /*arguments*/) {
  const Target& target = chosen_target();
  std::filesystem::create_directory("corpus");
  write_inputs(seeds_of(target), "corpus/seed-");
  write_inputs(past_findings_of(target), "corpus/found-");
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  abort_after(kHangSeconds);
  refusal_of(chosen_target(), {reinterpret_cast<const char*>(data), size}, ".");
  abort_after(0);
  stop_if_time_is_spent();
  return 0;
}

// Half of the mutations are libFuzzer's own.
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t most, unsigned seed) {
  static const std::vector<std::string> words = words_of(chosen_target());
  std::minstd_rand random(seed);
  if (size == 0 || random() % 2 == 0) return LLVMFuzzerMutate(data, size, most);
  const std::string text = mutated({data, data + size}, words, random).substr(0, most);
  std::ranges::copy(text, data);
  return text.size();
}
// NOLINTEND(readability-identifier-naming)

}  // namespace hopcast::fuzz
