// The values of a script that is never run. Marks within their text say which parts are not known.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace hopcast::planner::shell {

// Each of the first two is followed by the text that it stands for, such as $TP, and then by kEndOfMark.
inline constexpr char kUnset = '\x01';    // an argument or a variable that the script never sets
inline constexpr char kUnknown = '\x02';  // what only running the script would tell
inline constexpr char kEndOfMark = '\x03';
// Before a flag that is there only if a condition holds, which cannot be worked out.
inline constexpr char kDoubtful = '\x04';

using Words = std::vector<std::string>;
// A variable that is not an array has one element.
using Variables = std::map<std::string, Words, std::less<>>;

std::string marked(char mark, std::string_view written);
bool is_known(std::string_view text);
std::string without_marks(std::string_view text);
// What it is when the script's caller sets nothing. Empty if that is not known either.
std::optional<std::string> with_nothing_set(std::string_view text);

// Whether a variable's name may have this character.
bool is_of_name(unsigned char letter);
bool is_flag(std::string_view word);
Words split_at_blanks(std::string_view text);

// Lists of arguments, of which any one may be used. A flag is doubtful unless all of them give it alike.
Words merge_arguments(const std::vector<Words>& lists);
// The variables after any one of several branches.
Variables merge_branches(const std::vector<Variables>& branches);

}  // namespace hopcast::planner::shell
