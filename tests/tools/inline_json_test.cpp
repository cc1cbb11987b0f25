#include <fmt/format.h>

#include "tests/tools/running.hpp"

namespace hopcast::tools {
namespace {

TEST_CASE("JSON in place of a file gives what the file gives") {
  const testing::TempFolder folder;
  std::string in_place = "simulate";
  std::string by_file = "simulate";
  for (const auto& [flag, text] : {std::pair<std::string, std::string>("cluster", R"({"gpu":"rtx-4090","nodes":2})"),
                                   {"model", R"({"layers":2,"hidden":256,"ffn_hidden":512,"heads":4,"vocab":1000})"},
                                   {"job", R"({"seq_len":128,"global_batch":8,"pp":2})"},
                                   {"profile", R"({"constants":{"host.launch_us/generic":40}})"}}) {
    in_place += fmt::format(" --{} {}", flag, text);
    by_file += fmt::format(" --{} {}", flag, folder.write(flag + ".json", text));
  }
  CHECK(json_of(in_place)["step_time_s"] == json_of(by_file)["step_time_s"]);
  CHECK_THAT(hopcast(R"(collective --cluster {"gpu":"t4","node":2})").err, contains("inline JSON: node: unknown key"));
  CHECK_THAT(hopcast("collective --cluster {gpu:t4}").err, contains("inline JSON: not valid JSON"));
}

}  // namespace
}  // namespace hopcast::tools
