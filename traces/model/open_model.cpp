// Finds the model that an argument names.
#include <filesystem>

#include "hopcast/input/files.hpp"
#include "hopcast/input/inline_json.hpp"
#include "hopcast/traces/model/hugging_face.hpp"
#include "hopcast/traces/model/model_file.hpp"
#include "hopcast/traces/model/quantization.hpp"

namespace hopcast::traces {
namespace {

// A config.json may list the format of every expert's every matrix.
constexpr sim::Bytes kLargestConfig = sim::mebibytes(32);

input::Object load_model_json(const std::string& argument) {
  if (input::is_inline(argument)) return input::Object::parse_python(argument, "inline JSON", names_no_later_expert);
  return input::Object::parse_python(input::read_file(argument, kLargestConfig), argument, names_no_later_expert);
}

// NVIDIA's Model Optimizer describes its checkpoints in a file beside the config.
input::Object with_quantization_beside(const input::Object& config, const std::filesystem::path& path) {
  const std::filesystem::path beside = path.parent_path() / "hf_quant_config.json";
  std::error_code ignored;
  if (config.has("quantization_config") || path.filename() != "config.json" || !exists(beside, ignored)) return config;
  return config.with("quantization_config", load_model_json(beside).object("quantization").dump(), beside);
}

}  // namespace

input::Object model_presets() {
  return input::Object::parse(
#include "models.json.inc"
      , "model presets");
}

input::Object open_model(const std::string& argument, std::vector<std::string>& warnings) {
  return open_model(argument, warnings, std::identity());
}

input::Object open_model(const std::string& argument, std::vector<std::string>& warnings, const Overrides& overrides) {
  const input::Object presets = model_presets();
  if (!input::names_a_file(argument, presets))
    return overrides(input::look_up(presets, argument, "file or preset", "--model"));

  std::error_code ignored;
  std::filesystem::path path = argument;
  if (std::filesystem::is_directory(path, ignored)) path /= "config.json";
  input::Object file = load_model_json(path);
  if (is_hugging_face_config(file)) file = from_hugging_face(with_quantization_beside(file, path), warnings, overrides);
  file = overrides(file);
  if (file.has("name")) return file;
  if (input::is_inline(argument)) return file.with_text("name", "custom", "--model");
  // Every config.json has the same name, so its folder says more.
  const std::filesystem::path folder = std::filesystem::absolute(path, ignored).lexically_normal().parent_path();
  return file.with_text("name", (path.filename() == "config.json" ? folder.filename() : path.stem()).string(), path);
}

}  // namespace hopcast::traces
