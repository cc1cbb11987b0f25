// What each serving engine is told. All the text here is the shell's, and holds nothing that a user wrote.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>

#include "hopcast/tools/render/launch/engines/servers.hpp"

namespace hopcast::tools {

// What the servers of a pool have in common.
struct PoolOptions {
  std::vector<std::string> notes;  // on where the engine will differ from what was simulated
  std::vector<std::string> variables;
  std::vector<std::string> flags;
  std::string files;  // commands that write what the flags name, in the folder $files

  void add(std::string_view flag) { flags.emplace_back(flag); }
  template <class Value>
  void add(std::string_view flag, const Value& value) {
    flags.push_back(fmt::format("{} {}", flag, value));
  }
};

// One part of a server, and what its command is made of.
struct ServerStart {
  const ServerPool& pool;
  const Server& server;
  int part = 0;
  std::span<const std::string> variables;  // the pool's, as NAME=value
  std::string flags;                       // the pool's, and where to listen
};

struct RouterLaunch {
  std::string install;  // empty if it comes with the engine
  std::string note;
  std::string files;
  std::vector<std::string> lines;  // of its command
};

// Each function throws input::Error for what the engine cannot be told.
struct EngineWriter {
  std::string_view release;
  std::string_view install;
  bool quantises_to_fp8 = false;  // a 16-bit checkpoint as it loads it, given --quantization fp8
  PoolOptions (*options)(const ServerPool&);
  // The lines of one command. None if the first part starts this one.
  std::vector<std::string> (*start)(const ServerStart&);
  RouterLaunch (*router)(std::span<const ServerPool>);
};

EngineWriter vllm_writer();
EngineWriter sglang_writer();
EngineWriter trtllm_writer();

// Where the deployment takes its requests.
inline constexpr std::string_view kFrontFlags = R"(--host "$SERVE_HOST" --port "$SERVE_PORT")";
// Large models take this long to load, and a router gives up on servers that take longer.
inline constexpr int kLoadingSeconds = 1800;

// "CUDA_VISIBLE_DEVICES=0,1"
std::string devices_variable(const ServerPool& pool, std::span<const int> gpus);
// Those of the pool, and one for the GPUs.
std::string variables_line(const ServerStart& start, std::span<const int> gpus);

// For an engine that takes one of DeepEP's two kinds of kernel for all its steps, where the simulation took the faster
// for each. Notes that, if it matters.
bool takes_low_latency(const ServerPool& pool, PoolOptions& options);

// The cache's heads are split or joined on their way to decode, so one pool's TP must divide the other's.
void check_transfer_tp(std::span<const ServerPool> pools);

// Each of the routers is one process, so it cannot be uncoordinated.
serving::Router launched_router(const serving::Deployment& deployment);

// vLLM's router and SGLang's began as one program, and still share most of their flags.
struct RouterProgram {
  std::string_view command;
  std::string_view install;
  std::string_view disaggregation_flag;
  bool needs_transfer_port = false;
};
inline constexpr RouterProgram kVllmRouter = {"vllm-router", "pip install vllm-router==0.1.17",
                                              "--vllm-pd-disaggregation"};
RouterLaunch router_launch(const RouterProgram& program, std::span<const ServerPool> pools);

}  // namespace hopcast::tools
