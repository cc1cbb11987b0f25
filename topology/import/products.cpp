#include "hopcast/topology/import/products.hpp"

#include <algorithm>
#include <array>
#include <regex>
#include <vector>

#include "hopcast/topology/gpu.hpp"
#include "hopcast/topology/import/paste.hpp"

namespace hopcast::topology {

std::string catalogue_name(const std::string& product) {
  static const std::vector<std::pair<std::regex, std::string>> products = [] {
    const input::Object catalogue = gpu_catalogue();
    std::vector<std::pair<std::regex, std::string>> list;
    for (const std::string& name : catalogue.keys()) {
      // Any further word would make it another product. lspci closes a name with a bracket, and joins two with a slash.
      const std::string pattern = R"(\b()" + catalogue.object(name).text("product") + R"()\s*($|[\]/(]))";
      list.emplace_back(std::regex(pattern, std::regex::icase), name);
    }
    return list;
  }();
  if (gpu_catalogue().has(product)) return product;
  const std::string text = product.substr(0, kLongestRecord);
  const auto found =
      std::ranges::find_if(products, [&](const auto& entry) { return std::regex_search(text, entry.first); });
  return found == products.end() ? "" : found->second;
}

double port_gbps(const std::string& product) {
  // NVIDIA's data sheets. The first that matches.
  constexpr std::array<std::pair<const char*, double>, 8> kCards = {{{" Lx", 25},
                                                                     {"ConnectX-3", 56},
                                                                     {"ConnectX-4", 100},
                                                                     {"ConnectX-5", 100},
                                                                     {"ConnectX-6 Dx", 100},
                                                                     {"ConnectX-6", 200},
                                                                     {"ConnectX-7", 400},
                                                                     {"ConnectX-8", 800}}};
  const auto* found =
      std::ranges::find_if(kCards, [&](const auto& card) { return product.find(card.first) != std::string::npos; });
  return found == kCards.end() ? 0 : found->second;
}

}  // namespace hopcast::topology
