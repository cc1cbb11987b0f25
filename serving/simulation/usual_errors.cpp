#include "hopcast/serving/simulation/usual_errors.hpp"

#include "hopcast/input/object.hpp"

namespace hopcast::serving {

UsualErrors usual_errors() {
  const input::Object file = input::Object::parse(
#include "errors.json.inc"
      , "measured errors");
  const auto share = [&](std::string_view key) { return file.number(key, {0, 1000}) / 100; };
  return {.throughput = share("throughput"), .tpot = share("tpot"), .ttft = share("ttft")};
}

bool is_guessed(const topology::Gpu& gpu, const cost_models::Profile& profile) {
  const std::size_t index = profile.index_of("serving.weights_share", name_of(gpu.generation));
  return profile.constants()[index].basis == cost_models::Basis::guessed;
}

}  // namespace hopcast::serving
