#include "tests/fixtures.hpp"
#include "tests/fuzz/targets.hpp"

namespace hopcast::fuzz {
namespace {

TEST_CASE("Each fuzz target accepts its seeds, and refuses what is of no format") {
  const testing::TempFolder folder;
  for (const Target& target : targets()) {
    INFO(target.name);
    const std::vector<std::string> seeds = seeds_of(target);
    CHECK(!seeds.empty());
    CHECK(!words_of(target).empty());
    for (const std::string& seed : seeds) {
      const std::string refusal = refusal_of(target, seed, folder.path());
      INFO(refusal << "\n" << seed);
      CHECK(refusal.empty());
    }
    CHECK(!refusal_of(target, "nonsense\n", folder.path()).empty());
  }
}

TEST_CASE("What fuzzing once found is read or refused") {
  const testing::TempFolder folder;
  for (const Target& target : targets()) {
    for (const std::string& finding : past_findings_of(target)) {
      INFO(target.name << "\n" << finding);
      CHECK_NOTHROW(refusal_of(target, finding, folder.path()));
    }
  }
}

}  // namespace
}  // namespace hopcast::fuzz
