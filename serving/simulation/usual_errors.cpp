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

}  // namespace hopcast::serving
