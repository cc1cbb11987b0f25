#include "hopcast/traces/kineto/operators.hpp"

#include <algorithm>
#include <utility>

#include "hopcast/input/quantity.hpp"
#include "hopcast/traces/recorded/pasted.hpp"

namespace hopcast::traces {
namespace {

// "[2, 2]", "False"
std::vector<double> concrete_values(std::string text) {
  std::ranges::replace_if(
      text, [](char letter) { return letter == '[' || letter == ']' || letter == ','; }, ' ');
  std::vector<double> values;
  for (const std::string_view word : words_in(text))
    values.push_back(word == "True" ? 1 : input::parse_number(word).value_or(0));
  return values;
}

std::pair<int, double> place_in_time(const ArithmeticCall& call) { return {call.thread, call.start}; }

}  // namespace

Operator profiled_operator(const std::string& name, const std::vector<std::vector<double>>& dims,
                           const std::vector<std::string>& types, const std::vector<std::string>& values) {
  Operator call = {.name = name};
  for (std::size_t place = 0; place < std::min(dims.size(), types.size()); ++place)
    call.arguments.push_back({dims[place], types[place], concrete_values(place < values.size() ? values[place] : "")});
  return call;
}

// These words mark arithmetic in a form that is not understood.
bool is_memory_bound(std::string_view name) {
  constexpr std::array<std::string_view, 7> kWords = {"attention", "mm", "conv", "rnn", "linear", "linalg", "fft"};
  return std::ranges::none_of(kWords, [&](std::string_view word) { return name.find(word) != std::string_view::npos; });
}

KernelOperators::KernelOperators(KinetoFile& file, Recording& recording) : file_(file), recording_(recording) {
  std::ranges::sort(file.arithmetic_calls, {}, place_in_time);
  std::ranges::sort(file.memory_bound_ids);
}

int KernelOperators::operator_of(const GpuEvent& kernel, const HostCall* launch) {
  if (kernel.detail >= 0 || kernel.operator_id < 0) return -1;
  // An operator of arithmetic may call others, such as the one that adds a convolution's bias.
  if (std::ranges::binary_search(file_.memory_bound_ids, kernel.operator_id))
    return recording_.operators.add({.name = "memory-bound"});
  if (launch == nullptr) return -1;
  const std::vector<ArithmeticCall>& calls = file_.arithmetic_calls;
  const auto after = std::ranges::upper_bound(calls, std::pair(launch->thread, launch->start), {}, place_in_time);
  if (after == calls.begin() || after[-1].thread != launch->thread || after[-1].end < launch->start) return -1;
  Operator call = file_.operators[after[-1].call];
  call.allows_tf32 = kernel.uses_tf32;
  return arithmetic_of(call).empty() ? -1 : recording_.operators.add(call);
}

}  // namespace hopcast::traces
