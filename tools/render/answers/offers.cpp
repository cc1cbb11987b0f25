#include "hopcast/tools/render/answers/offers.hpp"

#include <algorithm>
#include <cmath>
#include <span>

#include <fmt/format.h>

#include "hopcast/tools/render/format.hpp"
#include "hopcast/tools/render/money.hpp"

namespace hopcast::tools {
namespace {

using planner::Bid;
using planner::Estimate;
using planner::Standing;

constexpr std::string_view kPowerNote =
    "Power lies between the GPUs' own limit and the servers' rating. It leaves out switches and storage, and counts "
    "cooling only where an offer gives its PUE.";

constexpr std::string_view kCutShort = "No size was found before the interruption.";

Estimate days_of(const Bid& bid) { return bid.hours * planner::within(1.0 / 24); }
const std::string& currency_of(const Bid& bid) { return bid.listing.pricing.currency; }
std::string gpu_name(const Bid& bid) { return input::printable(bid.gpu().name); }

void add_estimate(Json& json, const std::string& key, const std::optional<Estimate>& estimate) {
  json[key] = estimate ? Json(estimate->likely) : Json();
  json[key + "_range"] = estimate ? Json::array({estimate->low, estimate->high}) : Json();
}

// Those that the whole answer has too, of the winner.
Json bid_figures(const Bid& bid, bool serves) {
  Json json = {{"offer", bid.name}, {"nodes", bid.nodes}, {"gpu_hours", bid.gpu_hours().likely}};
  if (serves) {
    json["gpus_range"] = {bid.gpus.low, bid.gpus.high};
  } else {
    add_estimate(json, "days", days_of(bid));
  }
  add_estimate(json, "cost", bid.cost());
  add_estimate(json, "kilowatts", bid.kilowatts());
  add_estimate(json, "energy_kwh", bid.kilowatt_hours());
  json["purchase_cost"] = json_of(bid.purchase_cost());
  return json;
}

// The price at which it would win, rounded so that it does.
std::string winning_price_text(const Bid& bid, double price) {
  return fmt::format("{} {}", money(floored_to_three_figures(price), currency_of(bid)),
                     price_unit(bid.listing.pricing));
}

std::string margin_words(const Contest& contest, const Standing& standing) {
  const Bid& bid = contest.bids[standing.bid];
  const std::string margin = percent(standing.behind);
  if (contest.merit == planner::Merit::time)
    return standing.behind > 0 ? fmt::format("takes {} longer", margin) : "is as fast, and no cheaper";
  return bid.cost() ? fmt::format("costs {} more", margin) : fmt::format("takes {} more GPU-hours", margin);
}

// What a later offer's figures come to, as sentences whose subject is `subject`.
std::string against_first(const Contest& contest, const Standing& standing, std::string_view subject) {
  const Bid& bid = contest.bids[standing.bid];
  const std::string text = fmt::format("{} {}{}.", subject, margin_words(contest, standing),
                                       standing.is_too_close_to_call ? ", which is too close to call" : "");
  if (standing.winning_price)
    return fmt::format("{} It would win below {}.", text, winning_price_text(bid, *standing.winning_price));
  const bool has_price = contest.merit == planner::Merit::cost && bid.cost();
  return has_price ? text + " Its power alone costs more, so no price would make it win." : text;
}

std::string best_words(const Contest& contest) {
  const std::string so_far = contest.is_interrupted ? " so far" : "";
  if (contest.merit == planner::Merit::time) return "is the fastest within the budget" + so_far;
  return (contest.bids[0].cost() ? "is the cheapest" : "takes the fewest GPU-hours") + so_far;
}

std::string shortfall_of(const Contest& contest, const Standing& standing) {
  return contest.is_interrupted ? std::string(kCutShort) : contest.shortfalls[standing.bid];
}

Json offer_json(const Contest& contest, const Standing& standing, bool is_first) {
  const Bid& bid = contest.bids[standing.bid];
  Json json = {{"offer", bid.name},
               {"cluster", bid.listing.cluster},
               {"gpu", bid.gpu().name},
               {"terms", pricing_text(bid.listing.pricing)},
               {"price_per_gpu_hour", json_of(likely_price(bid.gpu(), bid.listing.pricing))},
               {"guessed_gpu", bid.is_guess},
               {"meets_goal", bid.meets_goal}};
  if (!bid.meets_goal) {
    json["verdict"] = shortfall_of(contest, standing);
    return json;
  }
  json["gpus"] = std::llround(bid.gpus.likely);
  json.update(bid_figures(bid, contest.serves));
  json.update(
      {{"behind", standing.behind},
       {"too_close_to_call", standing.is_too_close_to_call},
       {"winning_price", json_of(standing.winning_price)},
       {"verdict", is_first ? fmt::format("It {}.", best_words(contest)) : against_first(contest, standing, "It")}});
  return json;
}

std::string headline(const Contest& contest, const Bid& bid) {
  const std::optional<Estimate> cost = bid.cost();
  const std::string price = cost ? " for " + money(cost->likely, currency_of(bid)) : "";
  const std::string ending = bid.gpus.likely == 1 ? "s" : "";
  const std::string feat =
      contest.serves ? fmt::format("serve{} the load{}{}", ending, price, cost ? " a month" : "")
                     : fmt::format("train{} the model in {} days{}", ending, three_figures(days_of(bid).likely), price);
  const std::string gpus = counted(bid.gpus.likely, gpu_name(bid) + " GPU");
  if (contest.bids.size() == 1)
    return fmt::format("{} ({} of {}) {}.", gpus, counted(bid.nodes, "node"), bid.name, feat);
  return fmt::format("{} {}: {} {}.", bid.name, best_words(contest), gpus, feat);
}

std::string range_sentence(const Contest& contest, const Bid& bid) {
  if (contest.serves && bid.gpus.low == bid.gpus.high)
    return "The model's usual error would not change the number of GPUs.";
  const Estimate days = days_of(bid);
  std::string text = "Allowing for the model's usual error, that is ";
  text += contest.serves ? fmt::format("{} to {}", grouped(bid.gpus.low), counted(bid.gpus.high, "GPU"))
                         : fmt::format("{} to {} days", three_figures(days.low), three_figures(days.high));
  const std::optional<Estimate> cost = bid.cost();
  if (cost)
    text += fmt::format(", and {} to {}", money(cost->low, currency_of(bid)), money(cost->high, currency_of(bid)));
  std::vector<std::string> risks;
  if (contest.deadline_days && days.high > *contest.deadline_days)
    risks.push_back(fmt::format("miss its deadline of {:g} days", *contest.deadline_days));
  if (cost && contest.budget && cost->high > *contest.budget) risks.emplace_back("go over its budget");
  if (!risks.empty()) text += ", so the run could " + listed(risks, "or");
  return text + "." + (contest.safer_choice.empty() ? "" : " " + contest.safer_choice);
}

std::string power_sentence(const Contest& contest, const Bid& bid) {
  const auto with_range = [](const Estimate& figure, double scale, std::string_view unit) {
    return fmt::format("{} {} ({} to {})", three_figures(figure.likely / scale), unit,
                       three_figures(figure.low / scale), three_figures(figure.high / scale));
  };
  const Estimate energy = bid.kilowatt_hours();
  const bool is_large = energy.likely >= 1000;
  return fmt::format("The servers draw about {}, and use {}{}.", with_range(bid.kilowatts(), 1, "kW"),
                     with_range(energy, is_large ? 1000 : 1, is_large ? "MWh" : "kWh"),
                     contest.serves ? " a month" : "");
}

std::string purchase_sentence(const Bid& bid, double cost) {
  return fmt::format("They cost {} to buy. The cost above is the share of that for the hours in use, with the power.",
                     money(cost, currency_of(bid)));
}

std::string guess_sentence(const std::vector<Bid>& bids) {
  std::vector<std::string> names;
  for (const Bid& bid : bids) {
    if (bid.is_guess && std::ranges::count(names, gpu_name(bid)) == 0) names.push_back(gpu_name(bid));
  }
  if (names.empty()) return "";
  return fmt::format(
      "The speed of the {} rests on guessed constants, as too few published runs could be fitted. Measure one and "
      "calibrate before you rely on it.",
      listed(names, "and"));
}

std::string rivals_sentences(const Contest& contest, const std::vector<Standing>& standings) {
  const Bid& second = contest.bids[standings[1].bid];
  if (!second.meets_goal)
    return contest.is_interrupted ? "The others were not sized before the interruption."
                                  : "No other offer meets the goal.";
  std::vector<std::string> close;
  for (const Standing& standing : std::span(standings).subspan(2)) {
    if (standing.is_too_close_to_call) close.push_back(contest.bids[standing.bid].name);
  }
  std::string text = against_first(contest, standings[1], fmt::format("The next offer, {},", second.name));
  if (close.empty()) return text;
  return fmt::format("{} The gap to {} is {}within the model's error.", text, listed(close, "and"),
                     standings[1].is_too_close_to_call ? "also " : "");
}

// A paragraph each.
std::vector<std::string> conclusion_of(const Contest& contest, const std::vector<Standing>& standings) {
  const Bid& first = contest.bids[standings[0].bid];
  std::vector<std::string> paragraphs;
  if (first.meets_goal) {
    paragraphs = {headline(contest, first), range_sentence(contest, first), power_sentence(contest, first)};
    if (const std::optional<double> cost = first.purchase_cost())
      paragraphs.back() += " " + purchase_sentence(first, *cost);
  }
  paragraphs.insert(paragraphs.end(), contest.remarks.begin(), contest.remarks.end());
  if (contest.is_interrupted && !first.meets_goal) paragraphs = {std::string(kCutShort)};
  if (first.meets_goal && standings.size() > 1) paragraphs.push_back(rivals_sentences(contest, standings));
  paragraphs.push_back(guess_sentence(contest.bids));
  std::erase(paragraphs, "");
  return paragraphs;
}

Row offer_row(const Contest& contest, const Standing& standing, bool is_first) {
  const Bid& bid = contest.bids[standing.bid];
  Row row = {"", bid.name, gpu_name(bid) + (bid.is_guess ? "?" : "")};
  if (!bid.meets_goal) {
    row.emplace_back("none");
    return row;
  }
  if (is_first || standing.is_too_close_to_call) row[0] = is_first ? ">" : "=";
  row.push_back(grouped(bid.gpus.likely));
  if (!contest.serves) row.push_back(three_figures(days_of(bid).likely));
  row.insert(row.end(), {three_figures(bid.kilowatts().likely), three_figures(bid.kilowatt_hours().likely / 1000)});
  const std::optional<Estimate> cost = bid.cost();
  const std::string& currency = currency_of(bid);
  row.push_back(cost ? short_money(cost->likely, currency) : abbreviated(bid.gpu_hours().likely));
  if (cost) row.push_back(fmt::format("{} to {}", short_money(cost->low, ""), short_money(cost->high, "")));
  if (standing.winning_price) row.push_back(money(floored_to_three_figures(*standing.winning_price), currency));
  return row;
}

std::string offer_table(const Contest& contest, const std::vector<Standing>& standings) {
  const bool is_priced = contest.bids[0].cost().has_value();
  std::vector<Row> rows = {{"", "offer", "GPU", "GPUs"}};
  std::string legend = ">: the answer.";
  if (!contest.serves) rows[0].emplace_back("days");
  rows[0].insert(rows[0].end(), {"kW", "MWh", is_priced ? "cost" : "GPU-hours"});
  if (is_priced) rows[0].emplace_back("likely range");
  for (const Standing& standing : standings) rows.push_back(offer_row(contest, standing, rows.size() == 1));

  if (std::ranges::any_of(standings, &Standing::is_too_close_to_call)) legend += " =: too close to it to call.";
  if (std::ranges::any_of(contest.bids, &Bid::is_guess)) legend += " ?: its constants are guessed.";
  if (!std::ranges::all_of(contest.bids, &Bid::meets_goal)) legend += " none: no size was found that meets the goal.";
  if (contest.serves) legend += fmt::format(" MWh and {} are for a month.", is_priced ? "cost" : "GPU-hours");
  if (std::ranges::any_of(standings, [](const Standing& each) { return each.winning_price.has_value(); })) {
    rows[0].emplace_back("wins below");
    legend += " wins below: the price of a GPU-hour, or of a GPU to buy, under which it would be the cheapest.";
  }
  return table("<<<" + std::string(rows[0].size() - 3, '>'), rows) + paragraph(legend);
}

// What the table has no column for, of the offers after the first.
std::string offer_notes(const Contest& contest, const std::vector<Standing>& standings) {
  std::string text;
  for (const Standing& standing : std::span(standings).subspan(1)) {
    const Bid& bid = contest.bids[standing.bid];
    if (!bid.meets_goal) {
      text += paragraph(fmt::format("{}: {}", bid.name, shortfall_of(contest, standing)));
    } else if (const std::optional<double> cost = bid.purchase_cost()) {
      text += paragraph(fmt::format("{}: The GPUs cost {} to buy.", bid.name, money(*cost, currency_of(bid))));
    }
  }
  return text;
}

}  // namespace

std::string add_contest(Json& json, const Contest& contest) {
  const std::vector<Standing> standings = rank_bids(contest.bids, contest.merit, contest.alike_error);
  const Bid& first = contest.bids[standings[0].bid];
  const std::vector<std::string> conclusion = conclusion_of(contest, standings);
  if (first.meets_goal) json.update(bid_figures(first, contest.serves));
  json.update({{"ok", first.meets_goal},
               {"summary", fmt::format("{}", fmt::join(conclusion, " "))},
               {"conclusion", conclusion},
               {"period", contest.serves ? "month" : "run"},
               {"currency", currency_of(first)},
               {"power_note", kPowerNote}});
  for (const Standing& standing : standings)
    json["offers"].push_back(offer_json(contest, standing, &standing == standings.data()));

  std::string text;
  for (const std::string& part : conclusion) text += paragraph(part);
  if (!first.meets_goal) return text;
  return text + "\n" + (standings.size() > 1 ? offer_table(contest, standings) + offer_notes(contest, standings) : "") +
         paragraph(kPowerNote);
}

}  // namespace hopcast::tools
