// `capacity` as a buyer uses it.
#include <fmt/core.h>

#include "hopcast/input/money.hpp"
#include "hopcast/tools/render/money.hpp"
#include "tests/tools/running.hpp"

namespace hopcast::tools {
namespace {

constexpr const char* kTinyRun =
    "capacity --model gpt2 --seq-len 512 --global-batch 32 --tp 1 --pp 1 --cp 1 --tokens 100B --days 30 --max-gpus 16";

std::string with_offers(const std::string& path) { return fmt::format("{} --offers {}", kTinyRun, path); }

TEST_CASE("Offers give the same answer from JSON and from any spreadsheet's CSV") {
  const testing::TempFolder folder;
  folder.write("own.json", R"({"gpu": "a100-sxm-80gb"})");
  const nlohmann::json clean = json_of(with_offers(folder.write("offers.json", R"({"offers": [
      {"name": "Rent, east", "cluster": "dgx-h100", "price_per_gpu_hour": 2.5, "currency": "€"},
      {"name": "Buy", "cluster": "own.json", "purchase_per_gpu": 12500, "years": 4, "price_per_kwh": 0.25}]})")));
  CHECK(clean["offer"] == "Buy");
  CHECK(clean["purchase_cost"] == 12'500 * clean["gpus"].get<int>());
  for (const char* table : {
           "name,cluster,price_per_gpu_hour,purchase_per_gpu,years,price_per_kwh,currency\n"
           "\"Rent, east\",dgx-h100,2.5,,,,€\nBuy,own.json,,12500,4,0.25,€\n",
           "Quotes\r\n\r\nName,Cluster,Price per GPU-hour,Purchase per GPU,Years,Price per kWh\r\n"
           "\"Rent, east\",dgx-h100,€2.50\r\nBuy,own.json,,\"€12,500\",4,€0.25\r\n",
           "cluster;name;years;price_per_kwh;purchase_per_gpu;price_per_gpu_hour\n"
           "dgx-h100;Rent, east;;;;2,50 €\nown.json;Buy;4;0,25 €;12.500,00 €;\n",
       }) {
    CAPTURE(table);
    CHECK(json_of(with_offers(folder.write("offers.csv", table))) == clean);
  }
}

TEST_CASE("A mistake in an offer names its row and its cause") {
  const testing::TempFolder folder;
  const std::string header = "name,cluster,price_per_gpu_hour,purchase_per_gpu,years,price_per_kwh,max_gpus\n";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "it has 0 offers"},
      {"a,dgx-h100", "offers.csv:2: price_per_gpu_hour: an offer needs this"},
      {"a,dgx-h100,2,30000,4,0.1", "an offer has this or price_per_gpu_hour"},
      {"a,dgx-h100,,30000,4", "offers.csv:2: price_per_kwh: an offer to buy needs this"},
      {"a,dgx-h100,2,,3", "years: this is for an offer to buy"},
      {"a,dgx-h100,call us", "expected a number"},
      {"a,dgx-h100,\"2,125\"", "could group thousands"},
      {"a,dgx-h100,2 50", "expected a number"},
      {"a,dgx-h100,€2\nb,dgx-h100,2 USD", "this is in USD, and another price in €"},
      {"a,dgx-h100,$2\nb,dgx-h100,€2", "offers.csv:3: price_per_gpu_hour: this is in €, and another price in $"},
      {"a,dgx-h100,2\na,dgx-h200,3", "offers.csv:3: name: an earlier offer is called 'a' too"},
      {"a,dgx-h100,2\nb,dgx-h20,3", "offers.csv:3: cluster: no file or preset is called 'dgx-h20'"},
      {"a,dgx-h100,2,,,,4", "one node has 8 GPUs"},
  };
  for (const auto& [rows, message] : cases) {
    const Outcome outcome = hopcast(with_offers(folder.write("offers.csv", header + rows)));
    CHECK(outcome.status == 2);
    CHECK_THAT(outcome.err, contains(message));
  }
  const std::string path = folder.write("offers.csv", "name,cluster,price_per_gpu_hour,max_gpu\na,dgx-h100,2,8");
  CHECK_THAT(hopcast(with_offers(path)).err, contains("the column 'max_gpu' is not read; did you mean 'max_gpus'?"));
  CHECK_THAT(hopcast(with_offers(path) + " --price 1").err, contains("--price: this does not go with --offers"));
}

TEST_CASE("The next offer wins at the price that the answer names") {
  const auto answer_at = [](const std::string& price) {
    return json_of(fmt::format("{} --cluster dgx-h100 --cluster dgx-a100 --price 2 --price {}", kTinyRun, price));
  };
  const nlohmann::json answer = answer_at("3");
  CHECK(answer["offer"] == "dgx-h100");
  for (const nlohmann::json& size : answer["frontier"]) CHECK(size["cost"] >= answer["cost"]);
  const std::string summary = answer["summary"];
  const std::size_t start = summary.find("It would win below ") + std::string_view("It would win below ").size();
  CHECK(answer_at(summary.substr(start, summary.find(' ', start) - start))["offer"] == "dgx-a100");
}

TEST_CASE("An offer that is too small has a row that says so, and a guessed GPU is flagged") {
  const testing::TempFolder folder;
  const std::string path = folder.write("offers.json", R"({"offers": [
      {"name": "few", "cluster": {"gpu": "t4", "gpus_per_node": 1}, "price_per_gpu_hour": 0.01, "max_gpus": 1},
      {"name": "many", "cluster": "dgx-h100", "price_per_gpu_hour": 2}]})");
  const nlohmann::json answer = json_of(with_offers(path) + " --precision fp16");
  CHECK(answer["offers"][0]["offer"] == "many");
  CHECK_THAT(hopcast(with_offers(path) + " --precision fp16").out, contains("few: No size meets the goal."));
  CHECK(answer["offers"][0]["guessed_gpu"] == false);
  CHECK(answer["offers"][1]["guessed_gpu"] == true);
  CHECK_THAT(answer["offers"][1]["verdict"], contains("No size meets the goal") && contains("on 1 GPU"));
  CHECK_THAT(answer["summary"], contains("No other offer meets the goal") && contains("t4 rests on guessed"));
}

TEST_CASE("Of two offers that are as fast the cheaper wins, whatever it is called") {
  const testing::TempFolder folder;
  const std::string path =
      folder.write("offers.csv", "name,cluster,price_per_gpu_hour\n# May\nA,dgx-h100,3\n#1 vendor,dgx-h100,2\n");
  const nlohmann::json answer = json_of(
      "capacity --model gpt2 --seq-len 512 --global-batch 32 --tp 1 --pp 1 --tokens 1B --max-gpus 16 --budget 1000 "
      "--offers " +
      path);
  CHECK(answer["offer"] == "#1 vendor");
  CHECK(answer["cost"].get<double>() == testing::near(2 * answer["gpu_hours"].get<double>()));
}

TEST_CASE("An offer that cannot run the job is left out, and one that was never sized is not said to fail") {
  const std::string both = fmt::format("{} --cluster dgx-a100 --cluster dgx-h100 --price 2", kTinyRun);
  const nlohmann::json narrow = json_of(both + " --precision fp8");
  CHECK(narrow["offers"].size() == 1);
  CHECK_THAT(narrow["warnings"].dump(), contains("the offer 'dgx-a100' is left out") && contains("no fp8"));
  CHECK_THAT(hopcast(both, [] { return true; }).out, contains("before the interruption") && !contains("No size has"));
}

TEST_CASE("To serve, GPUs are rented one by one but bought by the node, and never idle", "[large]") {
  const testing::TempFolder folder;
  const std::string path = folder.write("offers.json", R"({"offers": [
      {"name": "rent", "cluster": "dgx-h100", "price_per_gpu_hour": 2},
      {"name": "buy", "cluster": "dgx-h100", "purchase_per_gpu": 24000, "years": 2, "utilisation": 0.5,
       "price_per_kwh": 0}]})");
  const nlohmann::json answer =
      json_of("capacity --model llama-3.2-1b --deployment {\"tp\":1,\"pp\":1} --offers " + path +
              R"( --load {"input_tokens":100,"output_tokens":10,"requests_per_s":1,"max_ttft_ms":500})");
  CHECK(answer["offers"][0]["gpus"] == 1);
  CHECK(answer["offers"][0]["cost"].get<double>() == testing::near(2 * 730.5));
  // Eight GPUs, each written off over 24 months.
  CHECK(answer["offers"][1]["cost"].get<double>() == testing::near(8 * 1000));
  CHECK(answer["offers"][1]["winning_price"].get<double>() == testing::near(2 * 730.5 * 24 / 8));
  CHECK_THAT(answer["warnings"][0], contains("utilisation of 'buy' has no effect"));
}

TEST_CASE("Money is read as spreadsheets format it, and written to three figures") {
  for (const auto& [cell, number] : {std::pair("$1,200,000", "1200000"),
                                     {"1\u00a0200,50\u00a0€", "1200,50"},
                                     {"£0.125", "0.125"},
                                     {"$30,000", "30,000"},
                                     {"USD 2.50", "2.50"},
                                     {"1,20,3", "1,20,3"}})
    CHECK(input::split_money(cell).number == number);
  CHECK(std::stod(input::share_of_percentage("62,5 %")) == 0.625);
  CHECK(input::could_be_one_currency("$", "USD"));
  CHECK(!input::could_be_one_currency("CAD", "USD"));
  CHECK(money(1'084'999, "$") == "$1,080,000");
  CHECK(money(9.996, "EUR") == "10.0 EUR");
  CHECK(short_money(999'600, "") == "1.00M");
  CHECK(exact_money(0.125, "$") == "$0.125");
  CHECK(floored_to_three_figures(2.169) == testing::near(2.16));
}

}  // namespace
}  // namespace hopcast::tools
