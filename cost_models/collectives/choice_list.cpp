#include "hopcast/cost_models/collectives/choice_list.hpp"

#include <map>

#include <boost/algorithm/string.hpp>
#include <fmt/format.h>

namespace hopcast::cost_models {
namespace {

// NCCL ignores case here.
std::string plain(std::string_view text) {
  std::string letters = boost::to_lower_copy(std::string(text));
  std::erase_if(letters, [](char letter) { return letter == '_' || letter == ' '; });
  return letters;
}

std::vector<std::string> split(const std::string& text, const char* separator) {
  std::vector<std::string> parts;
  boost::split(parts, text, boost::is_any_of(separator));
  std::erase(parts, "");
  return parts;
}

template <class Value>
Value look_up(const input::Object& env, std::string_view key, const std::string& word,
              const std::map<std::string, Value>& table) {
  if (table.contains(word)) return table.at(word);
  input::Names names;
  for (const auto& [name, value] : table) names.push_back(name);
  env.fail(key, fmt::format("unknown value '{}'; {}", input::printable(word), input::suggestion(word, names)));
}

template <class Enum>
ChoiceList<Enum> read_list(const input::Object& env, std::string_view key, const std::map<std::string, Enum>& names) {
  const std::map<std::string, CollectiveOp> ops = {{"allreduce", CollectiveOp::all_reduce},
                                                   {"allgather", CollectiveOp::all_gather},
                                                   {"reducescatter", CollectiveOp::reduce_scatter},
                                                   {"broadcast", CollectiveOp::broadcast},
                                                   {"reduce", CollectiveOp::reduce}};
  ChoiceList<Enum> list;
  std::vector<std::string> spellings;
  for (const std::string& text : split(plain(env.text(key)), ";")) {
    const std::size_t colon = text.find(':');
    const std::size_t start = colon == std::string::npos ? 0 : colon + 1;
    Clause<Enum> clause = {.negated = text.substr(start).starts_with('^')};
    if (start > 0) {
      clause.op = look_up(env, key, text.substr(0, colon), ops);
    } else {
      spellings.clear();
    }
    const std::size_t first_word = start + (clause.negated ? 1 : 0);
    std::vector<std::string> words = split(text.substr(first_word), ",");
    for (std::string& word : words) {
      clause.values.push_back(look_up(env, key, word, names));
      if (word == "collnet") word = "collnetdirect,collnetchain";
    }
    spellings.push_back(fmt::format("{}{}", text.substr(0, first_word), fmt::join(words, ",")));
    list.clauses.push_back(std::move(clause));
  }
  list.spelling = fmt::format("{}", fmt::join(spellings, ";"));
  return list;
}

}  // namespace

ChoiceList<Algorithm> read_algorithm_list(const input::Object& env, std::string_view key) {
  // NCCL's two kinds of CollNet are modelled as one.
  std::map<std::string, Algorithm> names = {{"collnet", Algorithm::collnet}, {"collnetdirect", Algorithm::collnet}};
  for (const AlgorithmTraits& traits : kAlgorithmTraits) {
    if (is_of_nccl(traits.value)) names[plain(traits.nccl_name)] = traits.value;
  }
  return read_list(env, key, names);
}

ChoiceList<Protocol> read_protocol_list(const input::Object& env, std::string_view key) {
  return read_list<Protocol>(env, key,
                             {{"ll", Protocol::ll}, {"ll128", Protocol::ll128}, {"simple", Protocol::simple}});
}

}  // namespace hopcast::cost_models
