#include "hopcast/planner/questions/offers_file.hpp"

#include <algorithm>
#include <cctype>
#include <filesystem>

#include <boost/algorithm/string/case_conv.hpp>
#include <fmt/core.h>

#include "hopcast/input/files.hpp"
#include "hopcast/input/money.hpp"
#include "hopcast/topology/cluster_file.hpp"

namespace hopcast::planner {
namespace {

constexpr std::size_t kMostOffers = 100;
constexpr sim::Bytes kLargestTable = sim::mebibytes(1);

constexpr auto kOfferRows = std::to_array<input::FileKey>({
    {"name", input::KeyType::text, "What the answer calls this offer. It is required, and no two offers may share one"},
    {"cluster", input::KeyType::text,
     "Its kind of node and network, which is required: a preset, a cluster file, or in JSON the cluster itself"},
    {"price_per_gpu_hour", input::KeyType::number, "To rent: the price of one GPU for an hour", {1e-6, 1e9}},
    {"purchase_per_gpu",
     input::KeyType::number,
     "To buy: the price of one GPU, with its share of the server, the network and any upkeep",
     {1e-6, 1e12}},
    {"years", input::KeyType::number, "The years over which a purchase is written off. A purchase needs it", {0.1, 30}},
    {"utilisation", input::KeyType::number, "The share of those years in which the GPUs have work (1)", {0.01, 1}},
    {"price_per_kwh",
     input::KeyType::number,
     "The price of electricity. A purchase needs it, and a rent has it only if power is billed apart",
     {0, 1e6}},
    {"pue", input::KeyType::number, "The building's power over the servers', which adds the cooling (1)", {1, 5}},
    {"max_gpus", input::KeyType::count, "The most GPUs that the vendor can supply", {1, topology::kMostGpus}},
    {"currency", input::KeyType::text, "A sign or a code to show with money. It is the same for all the offers"},
});
constexpr input::KeyTable kOfferKeys(kOfferRows);
constexpr std::array<std::string_view, 3> kMoneyKeys = {"price_per_gpu_hour", "purchase_per_gpu", "price_per_kwh"};

// Nothing is converted, so a file has one currency.
class Currency {
 public:
  void note(const std::string& name, const std::string& where) {
    if (name.empty()) return;
    if (!name_.empty() && !input::could_be_one_currency(name, name_))
      throw input::Error(where, fmt::format("this is in {}, and another price in {}; give them all in one currency",
                                            input::printable(name), input::printable(name_)));
    // A code says more than a sign.
    if (name_.empty() || std::isalpha(static_cast<unsigned char>(name[0])) != 0) name_ = name;
  }
  const std::string& name() const { return name_; }

 private:
  std::string name_;
};

bool is_table(const std::string& path) {
  const std::string name = boost::to_lower_copy(path.ends_with(".gz") ? path.substr(0, path.size() - 3) : path);
  return name.ends_with(".csv") || name.ends_with(".tsv") || name.ends_with(".txt");
}

std::vector<input::Object> table_rows(const std::string& path, Currency& currency, std::vector<std::string>& warnings) {
  constexpr int kRequired = 2;
  const input::Names names = kOfferKeys.names();
  const auto place = [&](int line) { return fmt::format("{}:{}", path, line); };
  const auto tidy = [&](int line, std::string_view column, std::string& cell) {
    if (column == "utilisation") cell = input::share_of_percentage(cell);
    if (column == "max_gpus") cell = input::split_money(cell, true).number;
    if (std::ranges::count(kMoneyKeys, column) == 0) return;
    input::Money money = input::split_money(cell, column == "purchase_per_gpu");
    currency.note(money.currency, fmt::format("{}: {}", place(line), column));
    cell = std::move(money.number);
  };
  std::vector<input::Object> rows;
  const auto add_row = [&](int line, const std::vector<std::string_view>& cells) {
    input::Object& row = rows.emplace_back(place(line));
    for (std::size_t column = 0; column < names.size(); ++column) {
      if (!cells[column].empty())
        row = row.with_text(names[column], cells[column], fmt::format("{}: {}", place(line), names[column]));
    }
  };
  const input::CsvColumns columns = {
      {names.begin(), names.begin() + kRequired}, {names.begin() + kRequired, names.end()}, true, tidy};
  for (const std::string& heading : input::read_csv_columns(path, columns, kLargestTable, add_row)) {
    const std::string hint = input::suggestion(heading, columns.optional);
    warnings.push_back(fmt::format("{}: the column '{}' is not read{}", path, input::printable(heading),
                                   hint.starts_with("did") ? "; " + hint : ""));
  }
  return rows;
}

std::vector<input::Object> json_rows(const std::string& path) {
  try {
    const input::Object file = input::Object::load(path);
    file.allow_only({"offers"});
    return file.objects("offers");
  } catch (const input::Error& error) {
    throw input::Error(
        "--offers",
        fmt::format(R"(expected {{"offers": [...]}}, or a table whose name ends in .csv; {})", error.what()));
  }
}

Pricing read_pricing(const input::Object& row) {
  const bool buys = row.has("purchase_per_gpu");
  if (buys && row.has("price_per_gpu_hour"))
    row.fail("purchase_per_gpu", "an offer has this or price_per_gpu_hour; to compare the two, give each a row");
  if (!buys && !row.has("price_per_gpu_hour"))
    row.fail("price_per_gpu_hour", "an offer needs this, or else purchase_per_gpu with years and price_per_kwh");
  for (const char* key : {"years", "price_per_kwh"}) {
    if (buys && !row.has(key)) row.fail(key, "an offer to buy needs this");
  }
  for (const char* key : {"years", "utilisation"}) {
    if (!buys && row.has(key))
      row.fail(key, "this is for an offer to buy; a rented GPU is paid for only in the hours that the job takes");
  }
  Pricing pricing = {.years = kOfferKeys.number(row, "years", 1),
                     .utilisation = kOfferKeys.number(row, "utilisation", 1),
                     .power_price = kOfferKeys.number(row, "price_per_kwh", 0),
                     .pue = kOfferKeys.number(row, "pue", 1)};
  if (buys) {
    pricing.purchase = kOfferKeys.number(row, "purchase_per_gpu");
  } else {
    pricing.rent = kOfferKeys.number(row, "price_per_gpu_hour");
  }
  return pricing;
}

std::string cluster_argument(const input::Object& row, const std::string& path) {
  if (row.has_object("cluster")) return row.object("cluster").dump();
  std::string given = row.text("cluster");
  if (topology::cluster_presets().has(given)) return given;
  std::error_code ignored;
  const std::filesystem::path beside = std::filesystem::path(path).parent_path() / given;
  return is_regular_file(beside, ignored) ? beside.string() : given;
}

}  // namespace

input::KeyTable offer_key_table() { return kOfferKeys; }

std::vector<NamedListing> read_offers_file(const std::string& path, std::vector<std::string>& warnings) {
  Currency currency;
  const std::vector<input::Object> rows = is_table(path) ? table_rows(path, currency, warnings) : json_rows(path);
  if (rows.empty() || rows.size() > kMostOffers)
    throw input::Error(input::printable(path), fmt::format("it has {} offers; list 1 to {}", rows.size(), kMostOffers));
  std::vector<NamedListing> offers;
  for (const input::Object& row : rows) {
    row.allow_only(kOfferKeys.names());
    const std::string name = input::printable(row.text("name"));
    if (name.empty()) row.fail("name", "this is required");
    if (std::ranges::count(offers, name, &NamedListing::name) > 0)
      row.fail("name", fmt::format("an earlier offer is called '{}' too; give each its own name", name));
    currency.note(row.text("currency", ""), row.where("currency"));
    Listing listing = {cluster_argument(row, path), read_pricing(row)};
    if (row.has("max_gpus")) listing.most_gpus = kOfferKeys.count(row, "max_gpus");
    offers.push_back({name, std::move(listing), row.where("cluster")});
  }
  for (NamedListing& offer : offers) offer.listing.pricing.currency = input::printable(currency.name());
  return offers;
}

}  // namespace hopcast::planner
