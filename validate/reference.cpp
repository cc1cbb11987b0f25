#include "hopcast/validate/reference.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <regex>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "hopcast/cost_models/collectives/benchmark.hpp"
#include "hopcast/cost_models/kernels.hpp"
#include "hopcast/cost_models/links/copy.hpp"
#include "hopcast/input/files.hpp"
#include "hopcast/input/quantity.hpp"
#include "hopcast/planner/moe/layer.hpp"
#include "hopcast/topology/cluster_file.hpp"
#include "hopcast/validate/calibration/observations.hpp"
#include "hopcast/validate/reference_cases.hpp"

namespace hopcast::validate {
namespace {

using cost_models::Profile;
using Json = nlohmann::json;

std::shared_ptr<const topology::Cluster> cluster_of(const Json& entry) {
  return std::make_shared<topology::Cluster>(topology::read_cluster(part(entry, "cluster")));
}

// The owner of a GitHub repository, or the host of another address, or else the source as it is written.
std::string source_of(const Json& entry) {
  const std::string source = entry["source"];
  std::smatch match;
  return std::regex_search(source, match, std::regex(R"(//(?:github\.com/)?([^/]+))")) ? match[1].str() : source;
}

// The measurements of one source share a machine and its quirks, so n of them count as the square root of n.
std::vector<Observation> balanced(std::vector<Observation> observations) {
  std::map<std::string, int> counts;
  for (const Observation& observation : observations) ++counts[observation.source];
  for (Observation& observation : observations) {
    for (Point& point : observation.points) point.weight /= std::sqrt(counts[observation.source]);
  }
  return observations;
}

decltype(Observation::predict) sweep_of(std::shared_ptr<const topology::Cluster> cluster, traces::CollectiveOp op,
                                        cost_models::BenchmarkOptions how, std::vector<sim::Bytes> sizes) {
  return [cluster = std::move(cluster), op, how, sizes = std::move(sizes)](const Profile& profile) {
    const cost_models::Platform platform(*cluster, profile);
    cost_models::CollectiveBenchmark benchmark(platform, op);
    std::vector<double> times;
    times.reserve(sizes.size());
    for (const sim::Bytes size : sizes) times.push_back(benchmark.run(size, how).time.microseconds());
    return times;
  };
}

// What an inference library's timing of an fp8 GEMM includes: finding the input's largest value, and casting it.
std::vector<traces::Kernel> with_casts(const traces::Gemm& gemm) {
  if (gemm.precision != traces::Precision::fp8) return {gemm};
  return {gemm, traces::MemoryBound{sim::Bytes(gemm.m * gemm.k * (2 + 2 + 1)), 3}};
}

}  // namespace

std::vector<Observation> kernel_observations(const std::string& folder) {
  struct Timed {
    std::vector<std::vector<traces::Kernel>> kernels;
    std::vector<Point> points;
  };
  std::map<std::pair<std::string, std::string>, Timed> sets;  // by GPU and kind
  const auto number = [](std::string_view cell) { return input::parse_number(cell).value(); };
  const auto add = [&](std::string_view gpu, const char* kind, std::vector<traces::Kernel> kernels, double us) {
    Timed& set = sets[{std::string(gpu), kind}];
    set.kernels.push_back(std::move(kernels));
    // Short kernels are timed less well, and training's are long.
    set.points.push_back({us, us < 50 ? 0.15 : 0.04, 0.5});
  };
  input::read_csv(folder + "/gemm.csv", {"gpu", "dtype", "m", "n", "k", "time_us"}, kLargestReferenceFile,
                  [&](int, const auto& cells) {
                    const traces::Precision precision =
                        cells[1] == "fp8" ? traces::Precision::fp8 : traces::Precision::bf16;
                    add(cells[0], "gemm", with_casts({number(cells[2]), number(cells[3]), number(cells[4]), precision}),
                        number(cells[5]));
                  });
  input::read_csv(folder + "/attention.csv", {"gpu", "batch", "seq_len", "heads", "kv_heads", "head_dim", "forward_us"},
                  kLargestReferenceFile, [&](int, const auto& cells) {
                    add(cells[0], "attention",
                        {traces::FusedAttention{number(cells[1]), number(cells[2]), number(cells[3]), number(cells[4]),
                                                number(cells[5]), traces::AttentionKernel::inference}},
                        number(cells[6]));
                  });

  std::vector<Observation> observations;
  for (const auto& [key, set] : sets) {
    const topology::Gpu gpu = topology::read_gpu(topology::gpu_catalogue().object(key.first));
    observations.push_back({key.first + " " + key.second, "aiconfigurator", set.points,
                            [gpu, lists = set.kernels](const Profile& profile) {
                              const cost_models::KernelModel model(gpu, profile);
                              std::vector<double> times;
                              for (const std::vector<traces::Kernel>& kernels : lists) {
                                times.push_back(0);
                                for (const traces::Kernel& kernel : kernels)
                                  times.back() += model.time(kernel).microseconds();
                              }
                              return times;
                            }});
  }
  return observations;
}

std::vector<Observation> grouped_gemm_observations(const std::string& folder) {
  // With fewer rows for each expert the kernels only read weights, which training's seldom do. Only TensorRT-LLM's
  // are the maker's own, as in training. The other engines' rows are of Triton kernels, some of them ten times slower.
  constexpr double kFewestRows = 64;
  // In a smaller layer the router's kernels take most of the time.
  constexpr double kFewestFlops = 1e11;
  const std::map<std::string_view, traces::Precision> formats = {
      {"bf16", traces::Precision::bf16}, {"fp8", traces::Precision::fp8}, {"nvfp4", traces::Precision::fp4}};
  std::vector<Observation> observations;
  const auto add_row = [&](int /*line*/, const auto& cells) {
    const auto number = [&](int column) { return input::parse_number(cells[column]).value(); };
    const auto format = formats.find(cells[1]);
    const double hidden = number(3);
    const double width = number(4) / number(7);
    const double held = number(5) / number(8);
    const double rows = number(9) * number(6) / number(5);
    if (format == formats.end() || cells[2] != "balanced" || cells[11] != "trtllm") return;
    if (rows < kFewestRows || 2 * held * rows * hidden * 3 * width < kFewestFlops) return;
    traces::Gemm up = {rows, 2 * width, hidden, format->second, held};
    up.is_grouped = held > 1;
    traces::Gemm down = up;
    std::tie(down.n, down.k) = std::pair(hidden, width);
    // Eight more kernels choose, count and sort. The rows are copied into the experts' order, activated, and summed
    // into the tokens' order.
    const traces::MemoryBound around = {sim::Bytes(2 * (held * rows * (3 * hidden + 3 * width) + number(9) * hidden)),
                                        8};
    const topology::Gpu gpu = topology::read_gpu(topology::gpu_catalogue().object(std::string(cells[0])));
    observations.push_back({fmt::format("{} {}", cells[0], cells[1]),
                            "aiconfigurator",
                            {{number(10), 0.1, 0.5}},
                            [=](const Profile& profile) {
                              const cost_models::KernelModel model(gpu, profile);
                              return std::vector{
                                  (model.time(up) + model.time(down) + model.time(around)).microseconds()};
                            }});
  };
  input::read_csv(folder + "/moe_kernels.csv",
                  {"gpu", "weights", "routing", "hidden", "expert_ffn_hidden", "experts", "top_k", "expert_tp", "ep",
                   "tokens", "time_us", "engine"},
                  kLargestReferenceFile, add_row);
  return observations;
}

std::vector<Observation> transfer_observations(const std::string& folder) {
  std::vector<Observation> observations;
  for (const Json& entry : read_cases(folder + "/transfers.jsonl")) {
    const auto cluster = cluster_of(entry);
    const cost_models::CopyRequest request =
        cost_models::read_copy_request(part(entry, "options"), cluster->gpu_count());
    const Point point = {entry["measured"]["time_us"], entry["band"] == "large" ? 0.02 : 0.08, 6};
    // Pastes have no address, so each machine is taken for a source of its own.
    const std::string id = entry["id"];
    const bool has_address = entry["source"].get<std::string>().starts_with("http");
    observations.push_back({id,
                            has_address ? source_of(entry) : id.substr(0, id.find('-')),
                            {point},
                            [cluster, request](const Profile& profile) {
                              return std::vector{simulate_copy({*cluster, profile}, request).time.microseconds()};
                            }});
  }
  return balanced(observations);
}

std::vector<Observation> collective_observations(const std::string& folder, bool pooled) {
  // Small, medium and large. Independent measurements of one kind of machine agree far better at large sizes.
  const auto band_of = [](double bytes) { return bytes <= (64 << 10) ? 0 : bytes < (16 << 20) ? 1 : 2; };
  std::vector<Observation> observations;
  for (const Json& entry : read_cases(folder + "/collectives.jsonl")) {
    const input::Object options = part(entry, "options");
    const std::array noise = {0.12, 0.12, entry["group"] == "nvlink" ? 0.03 : 0.06};
    std::array<int, 3> in_band = {};
    for (const Json& point : entry["points"]) ++in_band.at(band_of(point[0]));
    std::vector<Point> points;
    std::vector<sim::Bytes> sizes;
    for (const Json& point : entry["points"]) {
      sizes.emplace_back(point[0].get<double>());
      points.push_back(pooled ? Point{point[1], noise.at(band_of(point[0])), 6.0 / in_band.at(band_of(point[0]))}
                              : local_point(point[1]));
    }
    const auto op = options.choice<traces::CollectiveOp>("op", traces::kCollectiveOpNames);
    const auto cluster = cluster_of(entry);
    const Observation sweep = {entry["id"], source_of(entry), points,
                               sweep_of(cluster, op, cost_models::read_benchmark_options(options), sizes)};
    observations.push_back(pooled ? sweep : as_sweep(sweep, op, *cluster));
  }
  return pooled ? balanced(observations) : observations;
}

std::vector<Observation> moe_observations(const std::string& folder) {
  std::vector<Observation> observations;
  for (const Json& entry : read_cases(folder + "/moe.jsonl")) {
    input::Object keys(entry["id"]);
    for (const auto& [flag, value] : entry["options"].items())
      keys = keys.with(std::regex_replace(flag, std::regex("-"), "_"), value.dump(), entry["id"]);
    const auto cluster = cluster_of(entry);
    std::vector<std::string> warnings;
    observations.push_back({entry["id"],
                            source_of(entry),
                            {{entry["measured"]["dispatch_us"], 0.05, 4}, {entry["measured"]["combine_us"], 0.05, 4}},
                            [cluster, setup = planner::read_layer_setup(keys, input::Object(), *cluster, warnings)](
                                const Profile& profile) {
                              const cost_models::Platform platform(*cluster, profile);
                              const planner::MoeLayer layer(platform, setup);
                              return std::vector{layer.alone(setup.setting, traces::kDispatch).time.microseconds(),
                                                 layer.alone(setup.setting, traces::kCombine).time.microseconds()};
                            }});
  }
  return balanced(observations);
}

std::vector<Observation> engine_observations(const std::string& folder) {
  struct Curve {
    std::vector<sim::Bytes> sizes;
    std::vector<double> times_us;
  };
  std::map<std::array<std::string, 3>, Curve> curves;  // by GPU, engine and ranks
  input::read_csv(folder + "/custom_all_reduce.csv", {"gpu", "engine", "version", "ranks", "bytes", "time_us"},
                  kLargestReferenceFile, [&](int, const auto& cells) {
                    Curve& curve = curves[{std::string(cells[0]), std::string(cells[1]), std::string(cells[3])}];
                    curve.sizes.emplace_back(input::parse_number(cells[4]).value());
                    curve.times_us.push_back(input::parse_number(cells[5]).value());
                  });

  const Profile defaults = Profile::defaults();
  std::vector<Observation> observations;
  for (const auto& [key, curve] : curves) {
    const auto& [gpu, engine, ranks] = key;
    const Json entry = {{"id", fmt::format("{} {}", gpu, engine)},
                        {"cluster", {{"gpu", gpu}, {"gpus_per_node", std::stoi(ranks)}}},
                        {"options", {{"engine", engine}}}};
    const auto cluster = cluster_of(entry);
    const cost_models::BenchmarkOptions how = cost_models::read_benchmark_options(part(entry, "options"));
    const cost_models::Platform platform(*cluster, defaults);
    cost_models::CollectiveBenchmark benchmark(platform, traces::CollectiveOp::all_reduce);
    std::vector<Point> points;
    std::vector<sim::Bytes> sizes;
    for (std::size_t row = 0; row < curve.sizes.size(); ++row) {
      if (!benchmark.run(curve.sizes[row], how).choice.by_engine) continue;
      points.push_back({curve.times_us[row], 0.1});
      sizes.push_back(curve.sizes[row]);
    }
    if (!points.empty())
      observations.push_back(
          {entry["id"], gpu, points, sweep_of(cluster, traces::CollectiveOp::all_reduce, how, sizes)});
  }
  return observations;
}

}  // namespace hopcast::validate
