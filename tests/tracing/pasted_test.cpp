#include <zlib.h>

#include "tests/tracing/recordings.hpp"

namespace hopcast::tools {
namespace {

std::string each_line(const std::string& text, const std::string& before, const std::string& after) {
  std::istringstream lines(text);
  std::string result;
  for (std::string line; std::getline(lines, line);) result.append(before).append(line).append(after) += '\n';
  return result;
}

std::vector<std::string> clean_texts() {
  return {text_of("examples/ddp/rank0.json"), text_of("examples/workload.txt"), two_rank_log()};
}

TEST_CASE("A pasted trace reads as the clean one does") {
  const TempFolder folder;
  const auto read = [&](const std::string& text) { return json_of("trace " + folder.write("pasted", text)); };
  for (const std::string& text : clean_texts()) {
    CAPTURE(text.substr(0, 40));
    const nlohmann::json clean = read(text);
    CHECK(read("\xef\xbb\xbf" + text) == clean);
    CHECK(read(each_line(text, "  ", " \r")) == clean);
    CHECK(read("[ann@login ~]$ cat trace\n" + text + "[ann@login ~]$ ") == clean);
    CHECK(read(text.substr(0, text.size() - 1)) == clean);
    if (text.starts_with('{')) continue;
    CHECK(read(replaced(text, " ", "\t")) == clean);
    CHECK(read(replaced(text, " ", "\u00a0")) == clean);
    CHECK(read(each_line(text, "\x1b[0;32m", "\x1b[0m\x1b[K")) == clean);
  }
  for (const char* prefix : {"[1,0]<stdout>:", "[1,0]<stdout>: ", " 3: ", "[rank0]:", "(Worker pid=7) ", "12:00:01 "})
    CHECK(read(each_line(two_rank_log(), prefix, "")) == read(two_rank_log()));
  CHECK(read(replaced(two_rank_log(), "\nnode:", "\nloss 0.25node:")) == read(two_rank_log()));
}

TEST_CASE("A gzipped trace reads as the plain one does, unless it is cut short") {
  const TempFolder folder;
  std::vector<std::string> texts = clean_texts();
  texts.push_back(wire::gathering());
  for (const std::string& text : texts) {
    const std::string path = folder.write("trace", text);
    const nlohmann::json plain = json_of("trace " + path);
    gzFile file = gzopen(path.c_str(), "wb");
    gzwrite(file, text.data(), text.size());
    gzclose(file);
    CHECK(json_of("trace " + path) == plain);
    std::filesystem::resize_file(path, std::filesystem::file_size(path) - 20);
    CHECK_THAT(refusal("trace " + path), contains("gzip data is damaged or cut short"));
  }
}

TEST_CASE("A file that is no trace is told what it is") {
  const TempFolder folder;
  const auto refused = [&](const std::string& text) { return refusal("trace " + folder.write("file", text)); };
  CHECK_THAT(refused(""), contains("expected a PyTorch profiler trace"));
  CHECK_THAT(refused("\xff\xfe{"), contains("UTF-16"));
  CHECK_THAT(refused(R"({"gpu": "t4"})"), contains("no traceEvents"));
  CHECK_THAT(refused(R"({"schema": "1.0.1", "nodes": []})"), contains("execution trace"));
  CHECK_THAT(refused("{\"traceEvents\":" + std::string(100, '[')), contains("nests deeper"));
  CHECK_THAT(refused(std::string(17 << 20, 'a')), contains("over the limit of 16 MiB"));
  CHECK_THAT(refusal("trace " + folder.path() + "/absent"), contains("cannot be read"));
}

std::string mutated(std::string text, testing::Random& random) {
  for (int edits = random.integer(1, 3); edits > 0 && !text.empty(); --edits) {
    const std::size_t at = random.integer(0, static_cast<int>(text.size()) - 1);
    const std::size_t digits = std::min(text.find_first_of("0123456789", at), text.size());
    const int kind = random.integer(0, 5);
    if (kind == 0) text[at] = static_cast<char>(random.integer(0, 255));
    if (kind == 1) text.erase(at, random.integer(1, 40));
    if (kind == 2) text.insert(at, text.substr(random.integer(0, static_cast<int>(at)), random.integer(1, 200)));
    if (kind > 2) {
      text.replace(digits, text.find_first_not_of("0123456789", digits) - digits,
                   random.pick({"0", "1", "3", "-1", "0.5", "4294967296", "1e18", "1e308", "18446744073709551615"}));
    }
  }
  return text;
}

TEST_CASE("A trace that is damaged at random gets an answer or a message, never a fault") {
  const TempFolder folder;
  testing::Random random(9);
  std::vector<std::string> texts = clean_texts();
  texts.push_back(wire::gathering());
  std::array<int, 4> statuses = {};
  for (int round = 0; round < 400; ++round) {
    const std::string text = mutated(texts[round % texts.size()], random);
    const Outcome outcome = hopcast("simulate --cluster dgx-a100:2 --trace " + folder.write("damaged", text));
    CAPTURE(round, text, outcome.err);
    REQUIRE((outcome.status == 0 || outcome.status == 2));
    ++statuses[outcome.status];
  }
  CHECK(statuses[0] > 50);
  CHECK(statuses[2] > 50);
}

}  // namespace
}  // namespace hopcast::tools
