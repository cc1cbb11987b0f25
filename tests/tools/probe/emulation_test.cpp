// The emulation must fail as a GPU does, or the probe's tests would show nothing.
#include "tests/tools/probe/emulated.hpp"

namespace hopcast::tools {
namespace {

#ifdef HOPCAST_EMULATED_PROBE

TEST_CASE("The emulation of CUDA hangs or fails where a GPU would, and only there", "[threads]") {
  struct Misuse {
    std::string program;
    std::string environment;
    std::string symptom;
  };
  const Misuse misuse = GENERATE(Misuse{"allocate", "", "the host waits in cudaMalloc on gpu1"},
                                 Misuse{"send", "", "gpu0 is running ncclSend"},
                                 Misuse{"post", "CUDA_DEVICE_MAX_CONNECTIONS=1", "first in queue 0"},
                                 Misuse{"post", "CUDA_MODULE_LOADING=LAZY", "the host waits in loading ncclSend"},
                                 Misuse{"post", "CUDA_LAUNCH_BLOCKING=1", "a blocking launch of ncclRecv"},
                                 Misuse{"post", "NCCL_LAUNCH_ORDER_IMPLICIT=1", "has ncclSend first"},
                                 Misuse{"read", "", "the value is not there"}, Misuse{"launch", "", "another device"},
                                 Misuse{"enable", "", "already enabled"});
  CAPTURE(misuse.program, misuse.environment);
  const Emulation emulation;
  const auto run = [&](const std::string& settings, const std::string& option) {
    return emulation.shell(fmt::format("CUDA_MODULE_LOADING=EAGER CUDA_DEVICE_MAX_CONNECTIONS=8 {} '{}' {} {}",
                                       settings, HOPCAST_CUDA_MISUSE, misuse.program, option));
  };
  CHECK(run("EMULATED_STALL_MS=20000", "--mended") == 0);
  CHECK(run("EMULATED_STALL_MS=400 " + misuse.environment, "") != 0);
  CHECK_THAT(emulation.log(), contains(misuse.symptom));
}

#else

TEST_CASE("The probe runs on an emulation of CUDA", "[threads]") {
  testing::report_skip("this build has no CUDA toolkit.");
}

#endif

}  // namespace
}  // namespace hopcast::tools
