#include "hopcast/input/quantity.hpp"
#include "tests/fixtures.hpp"

namespace hopcast::input {
namespace {

using testing::contains;
using testing::object;

TEST_CASE("Sizes are read as people write them") {
  CHECK(parse_quantity("4096") == 4096);
  CHECK(parse_quantity("64KiB") == 65536);
  CHECK(parse_quantity("1MB") == 1e6);
  CHECK(parse_quantity("1G") == 1073741824);
  CHECK(parse_quantity(" 1.5 kb ") == 1500);
  CHECK(parse_quantity("8k") == 8192);
  CHECK(parse_quantity("2e6") == 2e6);
  for (const char* bad : {"", "GB", "1,024", "12 apples", "nan", "inf", "1e999", "0x10"})
    CHECK_FALSE(parse_quantity(bad));
}

TEST_CASE("A complaint names the file, the key, the cause and the nearest valid choice") {
  CHECK_THROWS_WITH(object(R"("nodse": 2)").allow_only({"gpu", "nodes"}),
                    contains("test.json: nodse: unknown key; did you mean 'nodes'?"));
  CHECK_THROWS_WITH(object(R"("nodes": -2)").count("nodes", {1, 100}),
                    "test.json: nodes: -2 is outside 1 to 100; the nearest valid value is 1");
  CHECK_THROWS_WITH(object(R"("nodes": 2.5)").count("nodes", {1, 100}), contains("expected a whole number, not 2.5"));
  CHECK_THROWS_WITH(object(R"("a": [{"b": "maybe"}])").objects("a")[0].flag("b"),
                    contains("test.json: a.0.b: expected true or false"));
  CHECK_THROWS_WITH(object("").text("gpu"), "test.json: gpu: this is required");
}

TEST_CASE("A value that a flag set is blamed on the flag") {
  const Object file = object(R"("gpu": "h20", "nodes": 1)").with("gpu.sms", "0", "--set cluster.gpu.sms");
  CHECK(file.object("gpu").text("base") == "h20");
  CHECK_THROWS_WITH(file.object("gpu").count("sms", {1, 9}), contains("--set cluster.gpu.sms: 0 is outside"));
  CHECK(file.where("nodes") == "test.json: nodes");
}

TEST_CASE("JSON is read as editors save it") {
  const Object file = Object::parse(
      "\xEF\xBB\xBF{\r\n  // eight nodes\r\n  \"nodes\": \"8\", \"p2p\": \"False\", \"tp\": 2.0\r\n}\r\n", "a.json");
  CHECK(file.count("nodes", {1, 9}) == 8);
  CHECK(file.count("tp", {1, 9}) == 2);
  CHECK_FALSE(file.flag("p2p"));
}

TEST_CASE("Broken or ambiguous JSON is refused with its place") {
  CHECK_THROWS_WITH(Object::parse("{\n\"a\": 1,\n}", "a.json"),
                    contains("a.json: not valid JSON") && contains("line 3"));
  CHECK_THROWS_WITH(object(R"("a": 1, "a": 2)"), contains("the key \"a\" is given twice"));
  CHECK_THROWS_WITH(Object::parse("[1]", "a.json"), contains("expected a JSON object"));
  CHECK_THROWS_WITH(Object::parse(std::string(100'000, '['), "a.json"), contains("nested more than"));
  CHECK_THROWS_WITH(object(R"("format_version": 2)"), contains("written by a newer hopcast"));
}

TEST_CASE("The nearest counts lie on both sides") {
  CHECK(nearest_counts(3, 64, [](std::int64_t n) { return 64 % n == 0; }) == "try 2 or 4");
  CHECK(nearest_counts(999, 64, [](std::int64_t n) { return 64 % n == 0; }) == "try 64");
}

}  // namespace
}  // namespace hopcast::input
