#include "hopcast/tools/commands/support/sizes.hpp"

#include <sstream>

#include <fmt/core.h>

namespace hopcast::tools {

std::vector<sim::Bytes> read_sizes(const input::Object& flags, const std::string& fallback) {
  constexpr std::size_t kMostSizes = 10'000;
  const auto size = [&](const std::string& text, double least) {
    return input::Object().with_text("size", text, "--sizes").size("size", {least, sim::gibibytes(1024).count()});
  };
  std::vector<sim::Bytes> sizes;
  std::istringstream list(flags.text("sizes", fallback));
  for (std::string item; std::getline(list, item, ',');) {
    const std::size_t colon = item.find(':');
    if (colon == std::string::npos) {
      sizes.push_back(size(item, 0));
    } else {
      const sim::Bytes first = size(item.substr(0, colon), 1);
      const sim::Bytes last = size(item.substr(colon + 1), first.count());
      for (sim::Bytes each = first; each <= last; each = each * 2) sizes.push_back(each);
    }
    if (sizes.size() > kMostSizes) flags.fail("sizes", fmt::format("there are more than {}", kMostSizes));
  }
  if (sizes.empty()) flags.fail("sizes", "expected sizes such as 1M,16M or a range such as 8:8G");
  return sizes;
}

}  // namespace hopcast::tools
