#include "hopcast/topology/import/products.hpp"

#include <algorithm>
#include <array>
#include <regex>
#include <vector>

#include "hopcast/topology/import/paste.hpp"

namespace hopcast::topology {

std::string catalogue_name(const std::string& product) {
  // The first that matches. The device ids are from the PCI ID Repository and NVIDIA's open-gpu-kernel-modules.
  static const std::vector<std::pair<std::regex, const char*>> products = [] {
    std::vector<std::pair<std::regex, const char*>> list;
    for (const auto& [pattern, name] : {std::pair("V100.SXM|10de:1db[158]", "v100-sxm"),
                                        {R"(\bT4\b|10de:1eb8)", "t4"},
                                        {"A100.SXM4?.40|10de:20b0", "a100-sxm-40gb"},
                                        {"A100.SXM|10de:20b2", "a100-sxm-80gb"},
                                        {"A100.PCIE.40|10de:20[bf]1", "a100-pcie-40gb"},
                                        {"A100.*PCIE|10de:20b5", "a100-pcie-80gb"},
                                        {"A800.SXM|10de:20f3", "a800-sxm"},
                                        {"H100L?.(PCIE|NVL|94GB)|10de:23[23]1", "h100-pcie"},
                                        {R"(\bH100|10de:2330)", "h100-sxm"},
                                        {R"(H800(\]?$|.SXM)|10de:2324)", "h800-sxm"},
                                        {"GH200|10de:2342", "gh200"},
                                        {"H200($|.SXM)|10de:2335", "h200-sxm"},
                                        {R"(H20\b|10de:2329)", "h20"},
                                        {"GB200|10de:2941", "gb200"},
                                        {"B200|10de:2901", "b200"},
                                        {"L40S|10de:26b9", "l40s"},
                                        {"2080.TI|10de:1e0[47]", "rtx-2080-ti"},
                                        {"3090|10de:2204", "rtx-3090"},
                                        {"4090|10de:2684", "rtx-4090"},
                                        {"5090|10de:2b85", "rtx-5090"},
                                        {"RTX.A6000|10de:2230", "rtx-a6000"},
                                        {"6000.ADA|10de:26b1", "rtx-6000-ada"},
                                        {"PRO.6000|10de:2bb[15]", "rtx-pro-6000"}}) {
      list.emplace_back(std::regex(pattern, std::regex::icase), name);
    }
    return list;
  }();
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
