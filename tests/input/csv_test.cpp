#include <fmt/format.h>

#include "hopcast/input/files.hpp"
#include "tests/fixtures.hpp"

namespace hopcast::input {
namespace {

// Each row as "line:cell|cell".
std::string rows_of(const std::string& text, const Names& columns = {"src", "bytes", "start_us"}) {
  const testing::TempFolder folder;
  std::string seen;
  read_csv(folder.write("a.csv", text), columns, sim::kibibytes(1),
           [&](int line, const auto& cells) { seen += fmt::format("{}:{} ", line, fmt::join(cells, "|")); });
  return seen;
}

TEST_CASE("CSV reads the same however a spreadsheet saved it") {
  for (const char* text :
       {"src,bytes,start_us\n0,1MB,0.5\n1,64,12\n", "src,bytes,start_us\r\n0,1MB,0.5\r\n1,64,12",
        "src,bytes,start_us\r0,1MB,0.5\r1,64,12\r", "SRC,Bytes,Start US\n0,1MB,0.5\n1,64,12\n",
        "src;bytes;start_us\n0;1MB;0.5\n1;64;12\n", "src;bytes;start_us\n0;1MB;0,5\n1;64;12\n",
        "src\tbytes\tstart_us\n0\t1MB\t0.5\n1\t64\t12\n", "src,bytes,start_us\n0,1MB,\"0,5\"\n1,64,12\n",
        "src,bytes,start_us,,\n0,1MB,0.5,,\n1,64,12,,\n,,,,\n\n",
        "\xEF\xBB\xBF\"start_us\",note,src,bytes\n0.5,\"x, y; z\", 0 ,1MB\n12,,1,64\n"}) {
    CAPTURE(text);
    CHECK(rows_of(text) == "2:0|1MB|0.5 3:1|64|12 ");
  }
}

TEST_CASE("CSV rows keep their line numbers past titles, comments and cells of several lines") {
  CHECK(rows_of("Flows of one step;;\n\nsrc;bytes;start_us;note\n# a \"comment\n0;1;2;\"two\nlines\"\n3;4;5;\n") ==
        "5:0|1|2 7:3|4|5 ");
}

TEST_CASE("A spreadsheet's error in the first column is a row, not a comment") {
  CHECK(rows_of("src,bytes,start_us\n#N/A,1,2\n#0,1,2\n#REF!,3,4\n# A, b\n") == "2:#N/A|1|2 4:#REF!|3|4 ");
}

TEST_CASE("CSV takes any number of columns") {
  const std::string text = "a,b,c,d,e,f,g,h,i\n1,2,3,4,5,6,7,8,9\n";
  CHECK(rows_of("A,a\n1,2\n", {"a"}) == "2:2 ");
  CHECK(rows_of(text, {"e"}) == "2:5 ");
  CHECK(rows_of(text, {"i", "h", "g", "f", "e", "d", "c", "b", "a"}) == "2:9|8|7|6|5|4|3|2|1 ");
}

TEST_CASE("A mark that could group thousands is read only where the file shows it to be decimal") {
  CHECK(rows_of("src,bytes,start_us\n0,1,1.250\n") == "2:0|1|1.250 ");
  CHECK(rows_of("src;bytes;start_us\n0;1;1,250\n") == "2:0|1|1.250 ");
  CHECK(rows_of("src;bytes;start_us\n0;1;1.250\n0;1;0.125\n") == "2:0|1|1.250 3:0|1|0.125 ");
  const auto doubts = [](const char* cell) {
    return testing::contains(fmt::format("a.csv:2: the mark in '{}'", cell));
  };
  CHECK_THROWS_WITH(rows_of("src,bytes,start_us\n0,\"1,024\",0\n"), doubts("1,024"));
  CHECK_THROWS_WITH(rows_of("src;bytes;start_us\n0;512.000;0\n"), doubts("512.000"));
  CHECK_THROWS_WITH(rows_of("src\tbytes\tstart_us\n0\t512.000\t0,5\n"), doubts("512.000"));
}

TEST_CASE("Broken CSV is refused with its cause") {
  using testing::contains;
  CHECK_THROWS_WITH(rows_of("0,1,2\n"), contains("expected a header with the columns src, bytes, start_us"));
  CHECK_THROWS_WITH(rows_of("0,1,2\nsrc,bytes,start_us\n3,4,5\n"), contains("a.csv:1: this row of numbers is above"));
  CHECK_THROWS_WITH(rows_of("src,bytes,start_us,note\n0,1,2,\"open\n3,4,5,\"c\"\n"),
                    contains("a.csv:2: a quotation mark"));
  CHECK_THROWS_WITH(rows_of(""), contains("expected a header"));
  CHECK_THROWS_WITH(rows_of("src;size;start_us\n"), contains("a.csv:1: the header lacks bytes"));
  CHECK_THROWS_WITH(rows_of("src,BYTES,start_us,Bytes\n"), contains("the column bytes twice"));
  CHECK_THROWS_WITH(rows_of("src,bytes,start_us\n0,1\n"), contains("a.csv:2: the row has 2 cells, and the header 3"));
  CHECK_THROWS_WITH(rows_of("src,bytes,start_us\n0,1,0,5\n"), contains("a.csv:2: the row has 4 cells"));
  CHECK_THROWS_WITH(rows_of("src,bytes,start_us\n0,\"1,2\n3,4,5\n"), contains("a.csv:2: a quotation mark is opened"));
  CHECK_THROWS_WITH(rows_of(std::string("\xFF\xFEs\0r\0c\0", 8)), contains("the file is in UTF-16"));
  CHECK_THROWS_WITH(rows_of(std::string(2000, 'a')), contains("over the limit of 1 KiB"));
}

}  // namespace
}  // namespace hopcast::input
