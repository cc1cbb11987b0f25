// Tables as spreadsheets save them. libcsv cuts the text into cells, and this finds the wanted columns among them.
#include <algorithm>
#include <cctype>
#include <optional>

#include <csv.h>
#include <fmt/format.h>

#include "hopcast/input/decimal_marks.hpp"
#include "hopcast/input/files.hpp"
#include "hopcast/input/quantity.hpp"

namespace hopcast::input {
namespace {

// A row whose first cell is a spreadsheet's error, such as #N/A or #REF!, must not be lost as one.
bool is_comment(std::string_view line, bool needs_space) {
  if (needs_space) return line == "#" || line.starts_with("# ");
  if (!line.starts_with('#')) return false;
  const std::size_t end = line.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ/0!?", 1);
  const bool is_error_cell =
      end != std::string_view::npos && end > 1 && line[1] != '0' && line.find_first_of(",;\t") == end;
  return !is_error_cell;
}

// Gives a text's rows in turn, passing over empty ones and comments.
class Rows {
 public:
  Rows(std::string_view text, char separator, bool comments_need_space = false)
      : rest_(text), comments_need_space_(comments_need_space) {
    csv_init(&parser_, 0);
    csv_set_delim(&parser_, separator);
  }
  Rows(const Rows&) = delete;
  ~Rows() { csv_free(&parser_); }

  // False at the end. The parser is fed line by line, so that each row knows its number.
  bool next() {
    cells_.clear();
    while (!rest_.empty()) {
      const std::string_view text = take_line();
      if (!is_open_ &&
          (is_comment(text, comments_need_space_) || text.find_first_not_of(" \t") == std::string_view::npos))
        continue;
      if (!is_open_) line_ = lines_taken_;
      is_open_ = true;
      for (const std::string_view part : {text, std::string_view("\n")})
        csv_parse(&parser_, part.data(), part.size(), end_cell, end_row, this);
      if (is_open_) continue;
      if (!std::ranges::all_of(cells_, &std::string::empty)) return true;
      cells_.clear();
    }
    return false;
  }

  std::vector<std::string>& cells() { return cells_; }
  int line() const { return line_; }
  // Whether the row has a quoted cell that is still to be closed.
  bool is_open() const { return is_open_; }

 private:
  static void end_cell(void* text, std::size_t size, void* rows) {
    static_cast<Rows*>(rows)->cells_.emplace_back(std::string_view(static_cast<const char*>(text), size));
  }
  static void end_row(int /*terminator*/, void* rows) { static_cast<Rows*>(rows)->is_open_ = false; }

  std::string_view take_line() {
    const std::string_view text = rest_.substr(0, rest_.find_first_of("\r\n"));
    rest_.remove_prefix(text.size());
    rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : std::min<std::size_t>(1, rest_.size()));
    ++lines_taken_;
    return text;
  }

  csv_parser parser_ = {};
  std::string_view rest_;
  bool comments_need_space_;
  std::vector<std::string> cells_;
  int lines_taken_ = 0;
  int line_ = 0;
  bool is_open_ = false;
};

// "Start us" and "START-US" both name start_us.
std::string column_name(std::string_view heading) {
  std::string name;
  for (const unsigned char letter : heading) {
    if (std::isspace(letter) == 0 && letter != '_' && letter != '-') name += static_cast<char>(std::tolower(letter));
  }
  return name;
}

struct Header {
  char separator = ',';
  int line = 0;
  std::vector<std::string> cells;
  std::vector<std::string> names;
  Names missing;  // of the wanted columns
};

// The row near the top that names the most of the columns, with the separator that shows them. Titles may come first.
Header likeliest_header(std::string_view text, const Names& columns) {
  constexpr std::size_t kMostBytesBeforeRows = 1 << 16;
  Header best = {.missing = columns};
  for (const char separator : {',', ';', '\t'}) {
    for (Rows rows(text.substr(0, kMostBytesBeforeRows), separator); !best.missing.empty() && rows.next();) {
      Header header = {separator, rows.line(), rows.cells()};
      for (const std::string& cell : rows.cells()) header.names.push_back(column_name(cell));
      for (const std::string_view column : columns) {
        if (std::ranges::count(header.names, column_name(column)) == 0) header.missing.push_back(column);
      }
      if (header.missing.size() < best.missing.size()) best = std::move(header);
    }
  }
  return best;
}

std::optional<std::size_t> place_of(std::string_view column, const Header& header, const std::string& path) {
  if (std::ranges::count(header.cells, column) == 1)
    return std::ranges::find(header.cells, column) - header.cells.begin();
  const auto matches = std::ranges::count(header.names, column_name(column));
  if (matches == 0) return std::nullopt;
  if (matches > 1)
    throw Error(fmt::format("{}:{}", path, header.line),
                fmt::format("the header has the column {} twice; keep one", column));
  return std::ranges::find(header.names, column_name(column)) - header.names.begin();
}

std::vector<std::size_t> places_of(const Names& columns, const Header& header, const std::string& path) {
  if (header.missing.size() == columns.size())
    throw Error(path, fmt::format("expected a header with the columns {}, on a line that does not begin with #",
                                  fmt::join(columns, ", ")));
  const std::string where = fmt::format("{}:{}", path, header.line);
  if (!header.missing.empty()) {
    throw Error(where, fmt::format("the header lacks {}; it needs the columns {}", fmt::join(header.missing, " and "),
                                   fmt::join(columns, ", ")));
  }
  std::vector<std::size_t> places;
  for (const std::string_view column : columns) places.push_back(place_of(column, header, path).value());
  return places;
}

// Cells past the header's are harmless only if they are empty, since a stray separator shifts those after it.
bool fits_header(const std::vector<std::string>& cells, const Header& header, std::size_t last_place) {
  const auto extra = cells.begin() + std::min(cells.size(), header.names.size());
  return cells.size() > last_place && std::all_of(extra, cells.end(), std::mem_fn(&std::string::empty));
}

// A title is passed over, but a row of data must not be.
bool looks_like_data(const std::vector<std::string>& cells, const std::vector<std::size_t>& places) {
  return std::ranges::all_of(places,
                             [&](std::size_t place) { return place < cells.size() && parse_quantity(cells[place]); });
}

// A stray quotation mark makes one cell of all the rows up to the next.
bool holds_rows(const std::string& cell, const Header& header) {
  return cell.find('\n') != std::string::npos &&
         std::ranges::count(cell, header.separator) + 1 >= std::ssize(header.names);
}

std::vector<std::string> other_headings(const Header& header, const std::vector<std::optional<std::size_t>>& places) {
  std::vector<std::string> headings;
  for (std::size_t place = 0; place < header.cells.size(); ++place) {
    if (std::ranges::count(places, place) == 0 && !header.cells[place].empty()) headings.push_back(header.cells[place]);
  }
  return headings;
}

}  // namespace

void read_csv(const std::string& path, const Names& columns, sim::Bytes limit, const CsvRow& row) {
  read_csv_columns(path, {columns}, limit, row);
}

std::vector<std::string> read_csv_columns(const std::string& path, const CsvColumns& columns, sim::Bytes limit,
                                          const CsvRow& row) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  const std::string content = read_file(path, limit);
  std::string_view text = content;
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    throw Error(path, "the file is in UTF-16; save it as UTF-8");
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());

  const Header header = likeliest_header(text, columns.required);
  const std::vector<std::size_t> required = places_of(columns.required, header, path);
  Names names = columns.required;
  std::vector<std::optional<std::size_t>> places(required.begin(), required.end());
  for (const std::string_view column : columns.optional) {
    names.push_back(column);
    places.push_back(place_of(column, header, path));
  }
  DecimalMarks marks(header.separator);
  Rows rows(text, header.separator, columns.rows_may_open_with_hash);
  std::vector<std::string_view> wanted(names.size());
  const auto where = [&] { return fmt::format("{}:{}", path, rows.line()); };
  while (rows.next()) {
    std::vector<std::string>& cells = rows.cells();
    if (rows.line() < header.line && looks_like_data(cells, required))
      throw Error(where(), "this row of numbers is above the header; move it below");
    if (rows.line() <= header.line) continue;
    if (std::ranges::any_of(cells, [&](const std::string& cell) { return holds_rows(cell, header); }))
      throw Error(where(), "a quotation mark is opened here and takes in the rows below");
    if (!fits_header(cells, header, std::ranges::max(required)))
      throw Error(where(), fmt::format("the row has {} cells, and the header {}", cells.size(), header.names.size()));
    for (std::size_t column = 0; column < places.size(); ++column) {
      wanted[column] = {};
      const std::size_t place = places[column].value_or(cells.size());
      if (place >= cells.size()) continue;
      if (columns.tidy) columns.tidy(rows.line(), names[column], cells[place]);
      marks.take(cells[place], rows.line());
      wanted[column] = cells[place];
    }
    try {
      row(rows.line(), wanted);
    } catch (const Error&) {
      // A misread mark is the likelier cause.
      marks.refuse_doubtful(path);
      throw;
    }
  }
  if (rows.is_open()) throw Error(where(), "a quotation mark is opened here and never closed");
  marks.refuse_doubtful(path);
  return other_headings(header, places);
}

}  // namespace hopcast::input
