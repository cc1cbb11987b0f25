#include "tests/fuzz/command_readers.hpp"

#include <sstream>

#include "hopcast/input/files.hpp"
#include "hopcast/tools/commands/support/grid.hpp"
#include "hopcast/tools/commands/support/shards.hpp"
#include "hopcast/tools/commands/support/sizes.hpp"
#include "hopcast/tools/render/answers/comparison.hpp"

namespace hopcast::fuzz {

void read_shards(const Files& files) { tools::comparison_answer(tools::merge_shards(files)); }

void read_flag_values(const Files& files) {
  tools::Request request;
  std::istringstream lines(input::read_file(files[0], sim::mebibytes(1)));
  for (std::string flag, value; lines >> flag && std::getline(lines >> std::ws, value);) {
    if (flag == "vary") {
      request.repeated[flag].push_back(value);
    } else if (flag == "sizes" || flag == "shard") {
      request.flags = request.flags.with_text(flag, value, tools::flag_name(flag));
    }
  }
  tools::read_sizes(request.flags, "1M");
  const tools::Grid grid = tools::read_grid(request);
  tools::variants_of_shard(request.flags, grid.size());
  const tools::Request last_variant = grid.apply(request, grid.size() - 1);
  const input::Names parts = {"cluster", "model", "job"};
  for (const std::string_view part : parts) tools::with_sets(input::Object(), part, last_variant, parts);
}

}  // namespace hopcast::fuzz
