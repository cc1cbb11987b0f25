#include "hopcast/tools/render/format.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>

#include <fmt/format.h>

#include "hopcast/cost_models/collectives/transport.hpp"

namespace hopcast::tools {

std::string table(std::string_view alignment, const std::vector<Row>& rows) {
  const auto width_of = [](const std::string& cell) -> std::size_t {
    const auto starts_character = [](unsigned char byte) { return (byte & 0xc0) != 0x80; };
    return std::ranges::count_if(cell, starts_character);
  };
  std::vector<std::size_t> widths(alignment.size());
  for (const Row& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column)
      widths.at(column) = std::max(widths[column], width_of(row[column]));
  }
  std::string text;
  for (const Row& row : rows) {
    std::string line;
    for (std::size_t column = 0; column < row.size(); ++column) {
      const std::string padding(widths[column] - width_of(row[column]), ' ');
      line += (alignment[column] == '<' ? row[column] + padding : padding + row[column]) + "  ";
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

std::string paragraph(std::string_view text, std::string_view hanging) {
  constexpr std::size_t kWidth = 100;
  std::string lines;
  for (std::size_t room = kWidth; text.size() > room; room = kWidth - hanging.size()) {
    std::size_t end = text.rfind(' ', room);
    if (end == std::string_view::npos) end = text.find(' ', room);
    if (end == std::string_view::npos) break;
    lines += fmt::format("{}\n{}", text.substr(0, end), hanging);
    text.remove_prefix(end + 1);
  }
  return lines + fmt::format("{}\n", text);
}

std::string percent(double share) { return fmt::format("{:.1f}%", 100 * share); }

std::string grouped(double count) { return fmt::format("{}", fmt::group_digits(std::llround(count))); }

std::string abbreviated(double count) {
  const int power = std::clamp(static_cast<int>(std::log10(std::max(1.0, count * 1.0005)) / 3), 0, 4);
  return fmt::format("{:.3g}{}", count / std::pow(1000, power), std::array{"", "k", "M", "B", "T"}[power]);
}

std::string counted(double count, std::string_view noun) {
  return fmt::format("{} {}{}", grouped(count), noun, count == 1 ? "" : "s");
}

std::string listed(const std::vector<std::string>& items, std::string_view conjunction) {
  if (items.size() < 2) return items.empty() ? "" : items[0];
  return fmt::format("{} {} {}", fmt::join(items.begin(), items.end() - 1, ", "), conjunction, items.back());
}

namespace {

// Where the collective library, or its settings, keep a job off links that the machine has.
std::string unused_links(const topology::Cluster& cluster) {
  const cost_models::Profile profile = cost_models::Profile::defaults();
  const cost_models::Platform platform(cluster, profile);
  const cost_models::NcclSettings& settings = platform.library().settings();
  std::vector<std::string> parts;
  if (settings.p2p_level && !*settings.p2p_level) parts.emplace_back("no P2P");
  if (!settings.multi_node_nvlink && cluster.spec().nvlink_domain > 0 && cluster.node_count() > 1)
    parts.emplace_back("no NVLink between nodes");
  if (cluster.node_count() > 1 && network_in_use(cluster, settings) != cluster.spec().fabric.network)
    parts.emplace_back("TCP sockets");
  if (cluster.node_count() > 1 && settings.most_nics < cluster.type({}).nic_count())
    parts.push_back(counted(settings.most_nics, "NIC") + " a node");
  for (topology::Rank gpu = 1; gpu < cluster.type({}).gpu_count(); ++gpu) {
    if (!meet_over_network(platform, cluster.place(gpu - 1), cluster.place(gpu))) continue;
    parts.emplace_back("the network within a node too");
    break;
  }
  return parts.empty() ? "" : "; collectives use " + listed(parts, "and");
}

}  // namespace

std::string cluster_line(const topology::Cluster& cluster) {
  return paragraph(
      fmt::format("Cluster  {}: {}{}", counted(cluster.gpu_count(), "GPU"), describe(cluster), unused_links(cluster)),
      "         ");
}

std::string shell_word(std::string_view text) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::string_view("_-+=:,./").find(letter) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return std::string(text);
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? "'\\''" : std::string(1, letter);
  return word + "'";
}

}  // namespace hopcast::tools
