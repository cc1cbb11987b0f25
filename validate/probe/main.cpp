// hopcast-probe: measures a machine, or plays a script on it. docs/calibration.md describes it.
#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iostream>

#include <CLI/CLI.hpp>

#include "environment.hpp"
#include "ranks.hpp"

namespace hopcast::probe {
namespace {

// An idle link slows itself down, so it is the most that the device and its port both allow.
std::string link_of(std::string bus) {
  std::ranges::transform(bus, bus.begin(), [](unsigned char letter) { return std::tolower(letter); });
  const auto least = [&](const char* name) {
    double own = 0;
    double port = 0;
    std::ifstream("/sys/bus/pci/devices/" + bus + "/" + name) >> own;
    std::ifstream("/sys/bus/pci/devices/" + bus + "/../" + name) >> port;
    return port > 0 ? std::min(own, port) : own;
  };
  constexpr std::array kGigatransfers = {2.5, 5.0, 8.0, 16.0, 32.0, 64.0};
  const auto generation = std::ranges::find(kGigatransfers, least("max_link_speed")) - kGigatransfers.begin() + 1;
  const int lanes = static_cast<int>(least("max_link_width"));
  return generation > 6 || lanes < 1 || lanes > 32 ? ""
                                                   : "gen" + std::to_string(generation) + " x" + std::to_string(lanes);
}

Json describe_machine(const Options& options) {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess || count == 0) {
    throw std::invalid_argument(std::string("no GPU can be used: ") +
                                (status == cudaSuccess ? "none was found" : cudaGetErrorString(status)));
  }
  int version = 0;
  HOPCAST_CHECK(ncclGetVersion(&version));
  Json machine = {{"format_version", 1},
                  {"probe", "hopcast-probe"},
                  {"processes", options.processes},
                  {"nccl_version", std::to_string(version / 10000) + "." + std::to_string(version / 100 % 100) + "." +
                                       std::to_string(version % 100)}};
  for (int device = 0; device < count; ++device) {
    cudaDeviceProp properties = {};
    HOPCAST_CHECK(cudaGetDeviceProperties(&properties, device));
    std::array<char, 32> bus = {};
    HOPCAST_CHECK(cudaDeviceGetPCIBusId(bus.data(), bus.size(), device));
    std::vector<int> peers;
    for (int other = 0; other < count; ++other) {
      if (can_reach(device, other)) peers.push_back(other);
    }
    machine["gpus"].push_back({{"name", std::string(properties.name)},
                               {"sms", properties.multiProcessorCount},
                               {"compute_capability", 10 * properties.major + properties.minor},
                               {"memory_bytes", properties.totalGlobalMem},
                               {"bus", std::string(bus.data())},
                               {"pcie", link_of(bus.data())},
                               {"peers", peers}});
  }
  return machine;
}

// The highest local rank tells how many a node has.
void count_local_processes(Session& session, Ranks& ranks) {
  ranks.run(ranks.count(), [&](const Rank& rank) {
    session.set("processes_per_node", static_cast<int>(rank.largest(session.options().local_process + 1)));
  });
}

void measure(Session& session, Ranks& ranks, const std::vector<std::string>& wanted) {
  const std::vector<std::pair<std::string, void (*)(Session&)>> of_one_process = {{"host", measure_host_copies},
                                                                                  {"peers", measure_peer_copies},
                                                                                  {"compute", measure_compute},
                                                                                  {"moe", measure_exchanges}};
  const bool is_alone = session.options().processes == 1;
  for (int device = 0; is_alone && device < session.devices(); ++device) session.patiently([&] { use(device); });
  for (const auto& [name, measure_part] : of_one_process) {
    if (std::ranges::count(wanted, name) == 0) continue;
    if (is_alone) {
      measure_part(session);
    } else {
      session.series(
          name, [] { throw Unsupported("it needs the machine to itself; run the probe once without a launcher"); });
    }
  }
  // These come last, since NCCL leaves peer access on and a copy could then no longer bounce through the host.
  if (std::ranges::count(wanted, "collectives") > 0) measure_collectives(session, ranks);
}

// It is read before anything is written, so that a mistake costs no earlier results.
Json read_script(const std::string& path, const std::string& output) {
  if (std::error_code absent; std::filesystem::equivalent(path, output, absent))
    throw std::invalid_argument("--output " + output + " would overwrite the script; name another file");
  Json script = Json::parse(std::ifstream(path), nullptr, /*allow_exceptions=*/false);
  if (!script.contains("rehearsals") || !script.contains("digest"))
    throw std::invalid_argument(path + ": expected a script that `hopcast validate --script` wrote");
  return script;
}

int run(int argc, char** argv) {
  Options options;
  std::vector<std::string> wanted = {"host", "peers", "compute", "moe", "collectives"};
  std::string script;
  bool describes = false;
  CLI::App app("Measures copies, kernels, collectives and an MoE exchange, for `hopcast calibrate`.", "hopcast-probe");
  app.add_option("--output", options.output, "The results; under a launcher, in a folder that all nodes share")
      ->capture_default_str();
  app.add_option("--only", wanted, "What to measure")->check(CLI::IsMember(std::vector(wanted)))->delimiter(',');
  app.add_option("--largest", options.largest, "Largest copy or collective (256MiB)")
      ->transform(CLI::AsSizeValue(false))
      ->check(CLI::Range(1UL << 18, 1UL << 36));
  app.add_option("--repeats", options.repeats, "Timings of each")->capture_default_str()->check(CLI::Range(1, 1000));
  app.add_option("--timeout", options.timeout_s, "Seconds without progress before it gives up")
      ->capture_default_str()
      ->check(CLI::PositiveNumber);
  app.add_option("--settle", options.settle_s, "Seconds that a large GEMM or a plan runs before it is timed")
      ->take_last()
      ->capture_default_str()
      ->check(CLI::Range(0.0, 600.0));
  app.add_option("--play", script, "Instead, play this script of `hopcast validate`")->check(CLI::ExistingFile);
  app.add_flag("--describe", describes, "Instead, record only what the machine is");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }

  const Json played = script.empty() ? Json() : read_script(script, options.output);
  read_launcher(options);
  const bool measures_collectives = !describes && std::ranges::count(wanted, "collectives") > 0;
  const Json forced = force_safe_settings(options.processes > 1 || !script.empty() || measures_collectives);
  Session session(options, describe_machine(options));
  session.set("forced_env", forced);
  session.set("nccl_env", nccl_settings());
  Ranks ranks(session);
  if (options.processes > 1) count_local_processes(session, ranks);
  if (!script.empty()) {
    play(session, ranks, played);
  } else if (!describes) {
    measure(session, ranks, wanted);
  }
  // By now NCCL has added those of its configuration files.
  session.set("nccl_env", nccl_settings());
  session.set("complete", true);
  return 0;
}

}  // namespace
}  // namespace hopcast::probe

int main(int argc, char** argv) {
  const auto fail = [](const std::exception& error, int status) {
    std::cerr << "error: " << error.what() << "\n";
    return status;
  };
  try {
    return hopcast::probe::run(argc, argv);
  } catch (const std::invalid_argument& error) {
    return fail(error, 2);
  } catch (const nlohmann::json::exception& error) {
    return fail(error, 2);
  } catch (const std::exception& error) {
    return fail(error, hopcast::probe::kFailed);
  }
}
