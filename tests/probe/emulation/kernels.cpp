// Stands in for validate/probe/kernels.cu: the same steps, in a loop on the CPU.
#include <atomic>
#include <typeinfo>

#include "machine.hpp"
#include "validate/probe/steps.hpp"

namespace hopcast::probe {
namespace {

// On the emulation's clock.
constexpr double kKernelUs = 3;

void launch_on(void* handle, emulation::Work work) {
  const emulation::Machine::Access machine;
  CUstream_st& stream = *static_cast<CUstream_st*>(handle);
  if (stream.device != emulation::current_device())
    emulation::fault(work.name + " is launched on a stream of another device than the current one");
  machine->launch(stream, std::move(work), machine->settings().loads_lazily);
}

}  // namespace

template <class Step>
void launch(const Step& step, std::size_t count, void* stream) {
  const std::size_t done = count > emulation::Machine::Access()->settings().largest_moved ? 0 : count;
  const auto advance = [step, done] {
    for (std::size_t i = 0; i < done; ++i) step(i);
    return emulation::Progress::finished;
  };
  launch_on(stream, {std::string("the kernel ") + typeid(Step).name(), advance, kKernelUs});
}

// The real one gives up after a while. This one does not, so that a hold that is never released shows.
void launch_hold(int* released, void* stream) {
  const auto advance = [released] {
    return std::atomic_ref(*released).load() != 0 ? emulation::Progress::finished : emulation::Progress::none;
  };
  launch_on(stream, {.name = "a hold", .advance = advance, .ends_with_host = true});
}

#include "validate/probe/launches.inc"

}  // namespace hopcast::probe
