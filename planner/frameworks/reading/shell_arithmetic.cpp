#include "hopcast/planner/frameworks/reading/shell_arithmetic.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>

#include "hopcast/planner/frameworks/reading/shell_values.hpp"

namespace hopcast::planner::shell {
namespace {

struct Operator {
  std::string_view sign;
  int precedence = 0;
  double (*apply)(double, double) = nullptr;
};

constexpr double one_if(bool condition) { return condition ? 1 : 0; }

// A longer sign comes before any that it begins with.
constexpr auto kOperators = std::to_array<Operator>({
    {"||", 1, [](double a, double b) { return one_if(a != 0 || b != 0); }},
    {"&&", 2, [](double a, double b) { return one_if(a != 0 && b != 0); }},
    {"==", 3, [](double a, double b) { return one_if(a == b); }},
    {"!=", 3, [](double a, double b) { return one_if(a != b); }},
    {"<=", 4, [](double a, double b) { return one_if(a <= b); }},
    {">=", 4, [](double a, double b) { return one_if(a >= b); }},
    {"<", 4, [](double a, double b) { return one_if(a < b); }},
    {">", 4, [](double a, double b) { return one_if(a > b); }},
    {"**", 7, [](double a, double b) { return std::pow(a, b); }},
    {"+", 5, [](double a, double b) { return a + b; }},
    {"-", 5, [](double a, double b) { return a - b; }},
    {"*", 6, [](double a, double b) { return a * b; }},
    {"/", 6, [](double a, double b) { return b == 0 ? NAN : std::trunc(a / b); }},
    {"%", 6, [](double a, double b) { return std::fmod(a, b); }},
});

// Doubles hold the whole numbers up to this exactly.
constexpr double kLargestExact = 9e15;

// Precedence climbing. Any step that cannot be worked out spoils the whole.
class Calculator {
 public:
  Calculator(std::string_view text, const std::function<Number(std::string_view)>& variable)
      : text_(text), variable_(variable) {}

  Number result() {
    const double value = conditional();
    skip_blanks();
    return is_spoilt_ || !text_.empty() ? Number() : Number(static_cast<std::int64_t>(value));
  }

 private:
  void skip_blanks() { text_.remove_prefix(std::min(text_.find_first_not_of(" \t\n"), text_.size())); }
  bool take(std::string_view sign) {
    skip_blanks();
    if (!text_.starts_with(sign)) return false;
    text_.remove_prefix(sign.size());
    return true;
  }
  double spoil() {
    is_spoilt_ = true;
    text_ = "";
    return 0;
  }

  double conditional() {
    const double condition = binary(1);
    if (!take("?")) return condition;
    const double if_true = conditional();
    if (!take(":")) return spoil();
    const double if_false = conditional();
    return condition != 0 ? if_true : if_false;
  }

  double binary(int least_precedence) {
    double left = operand();
    while (true) {
      skip_blanks();
      const auto* next =
          std::ranges::find_if(kOperators, [&](const Operator& each) { return text_.starts_with(each.sign); });
      if (next == kOperators.end() || next->precedence < least_precedence) return left;
      take(next->sign);
      left = next->apply(left, binary(next->sign == "**" ? next->precedence : next->precedence + 1));
      if (std::isnan(left) || std::abs(left) > kLargestExact) return spoil();
    }
  }

  double operand() {
    if (take("--") || take("++")) return spoil();
    if (take("-")) return -operand();
    if (take("!")) return one_if(operand() == 0);
    if (take("(")) {
      const double inner = conditional();
      return take(")") ? inner : spoil();
    }
    const std::string_view name(text_.begin(), std::ranges::find_if_not(text_, is_of_name));
    text_.remove_prefix(name.size());
    const bool is_name = !name.empty() && std::isdigit(static_cast<unsigned char>(name[0])) == 0;
    const Number value = is_name ? variable_(name) : whole_number(name);
    return value && std::abs(static_cast<double>(*value)) <= kLargestExact ? static_cast<double>(*value) : spoil();
  }

  std::string_view text_;
  const std::function<Number(std::string_view)>& variable_;
  bool is_spoilt_ = false;
};

}  // namespace

Number calculate(std::string_view expression, const std::function<Number(std::string_view name)>& variable) {
  // This also bounds how deep the brackets go.
  constexpr std::size_t kLongest = 1000;
  return expression.size() > kLongest ? Number() : Calculator(expression, variable).result();
}

Number whole_number(std::string_view text) {
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && end == text.end() ? Number(value) : Number();
}

}  // namespace hopcast::planner::shell
