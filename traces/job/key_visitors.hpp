// The three things that are done with a row of the table of keys: it is read, written or described. The type of the
// row's member decides how.
#pragma once

#include <cmath>
#include <deque>

#include <nlohmann/json.hpp>

#include "hopcast/traces/job/job.hpp"

namespace hopcast::traces {

struct KeyRow {
  std::string_view name;
  std::string_view help;  // in which {} stands for the list of choices
  input::Range range;
  std::span<const std::string_view> choices;
  bool is_written = true;
};

class KeyReader {
 public:
  explicit KeyReader(const input::Object& file) : file_(file) {}

  static void group(std::string_view /*heading*/) {}
  template <class T>
  void operator()(T& member, const KeyRow& row) const {
    if (file_.has(row.name)) read(member, row);
  }

 private:
  void read(bool& member, const KeyRow& row) const { member = file_.flag(row.name); }
  void read(int& member, const KeyRow& row) const { member = file_.count(row.name, row.range); }
  void read(double& member, const KeyRow& row) const { member = file_.number(row.name, row.range); }
  void read(sim::Bytes& member, const KeyRow& row) const { member = file_.size(row.name, row.range); }
  void read(sim::Duration& member, const KeyRow& row) const {
    member = sim::microseconds(file_.number(row.name, row.range));
  }
  void read(std::string& member, const KeyRow& row) const { member = file_.text(row.name); }
  void read(RankOrder& member, const KeyRow& row) const;
  void read(std::vector<int>& member, const KeyRow& row) const;
  template <class Enum>
  void read(Enum& member, const KeyRow& row) const {
    member = static_cast<Enum>(file_.index_in(row.name, {row.choices.begin(), row.choices.end()}));
  }

  const input::Object& file_;
};

class KeyWriter {
 public:
  explicit KeyWriter(nlohmann::ordered_json& json) : json_(json) {}

  static void group(std::string_view /*heading*/) {}
  template <class T>
  void operator()(const T& member, const KeyRow& row) const {
    if (!row.is_written) return;
    nlohmann::ordered_json& value = json_[std::string(row.name)];
    if constexpr (std::is_enum_v<T>) {
      value = row.choices[static_cast<int>(member)];
    } else if constexpr (std::is_same_v<T, sim::Bytes>) {
      value = std::llround(member.count());
    } else if constexpr (std::is_same_v<T, sim::Duration>) {
      value = member.microseconds();
    } else if constexpr (std::is_same_v<T, RankOrder>) {
      value = text_of(member);
    } else {
      value = member;
    }
  }

 private:
  static std::string text_of(const RankOrder& order);

  nlohmann::ordered_json& json_;
};

// Its keys refer to its own text, so it must outlive them.
class KeyDescriber {
 public:
  const std::vector<Key>& keys() const { return keys_; }

  void group(std::string_view heading) { group_ = heading; }
  template <class T>
  void operator()(const T& /*member*/, const KeyRow& row) {
    add(row, row.choices.empty() ? placeholder<T>() : "NAME");
  }

 private:
  template <class T>
  static constexpr std::string_view placeholder() {
    if (std::is_same_v<T, bool>) return "BOOL";
    if (std::is_same_v<T, int>) return "N";
    if (std::is_same_v<T, double> || std::is_same_v<T, sim::Duration>) return "X";
    if (std::is_same_v<T, sim::Bytes>) return "SIZE";
    return std::is_same_v<T, std::string> ? "FILE" : "LIST";
  }
  void add(const KeyRow& row, std::string_view value);

  std::string_view group_;
  std::deque<std::string> helps_;
  std::vector<Key> keys_;
};

}  // namespace hopcast::traces
