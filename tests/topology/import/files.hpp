// The files in files/ are written for these tests. Those of a node all show the same one: two bridged A100 cards and a
// 200 Gb/s NIC on one gen4 switch. The exceptions are rocm_smi.txt and mixed_cards.json.
#pragma once

#include <boost/algorithm/string/replace.hpp>

#include "hopcast/input/files.hpp"
#include "tests/tools/running.hpp"

namespace hopcast::testing {

inline std::string fixture_path(const std::string& name) { return "tests/topology/import/files/" + name; }
inline std::string fixture(const std::string& name) { return input::read_file(fixture_path(name), sim::mebibytes(1)); }

inline std::string edited(const std::string& text, const std::string& from, const std::string& to) {
  REQUIRE_THAT(text, contains(from));
  return boost::replace_all_copy(text, from, to);
}

// From the environment, for a longer run than the suite has time for.
inline int trial_count(int usual) {
  const char* given = std::getenv("HOPCAST_TRIALS");
  return given != nullptr ? std::stoi(given) : usual;
}

}  // namespace hopcast::testing
