#include <fmt/core.h>

#include "hopcast/traces/model/model_file.hpp"

namespace hopcast::traces {

std::vector<std::string> approximations(const Model& model) {
  std::vector<std::string> notes;
  const std::string name = input::printable(model.name);
  if (model.latents.compressor_width > 0) {
    notes.push_back(
        fmt::format("{}: compressed attention is approximated by one mean layer whose queries meet up to {} keys, "
                    "without the indexer's scoring; hash-routed layers are routed like the rest",
                    name, model.latents.span));
  }
  if (model.has(&MixerTraits::picks_keys) || model.has(&MixerTraits::compresses)) {
    notes.push_back(
        fmt::format("{}: sparse attention and its indexer are priced as dense kernels of their arithmetic, which no "
                    "measurement has checked",
                    name));
  }
  if (model.has(&MixerTraits::recurs)) {
    notes.push_back(
        fmt::format("{}: its recurrent layers are priced from their arithmetic and memory traffic, which no "
                    "measurement has checked",
                    name));
  }
  if (model.residual_streams > 1) {
    notes.push_back(
        fmt::format("{}: its {} residual streams widen pipeline traffic and activations, but are mixed into one before "
                    "the experts; the mixing is approximated by its memory traffic",
                    name, model.residual_streams));
  }
  return notes;
}

}  // namespace hopcast::traces
