// hopcast._native: the command line's own entry point, run without the GIL and stopped by Python's signals.
#include <atomic>
#include <chrono>
#include <future>
#include <sstream>
#include <tuple>
#include <utility>

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "hopcast/sim/watch.hpp"
#include "hopcast/tools/cli/command_line.hpp"

namespace {

namespace py = pybind11;

// Not a std::exception, which the command line would report as a fault.
struct Interrupted {};

bool ends_soon(const std::future<int>& work) {
  const py::gil_scoped_release no_gil;
  return work.wait_for(std::chrono::milliseconds(50)) == std::future_status::ready;
}

// The exit status, standard output and standard error. The command has a thread of its own, which leaves this one free
// to run Python's signal handlers.
std::tuple<int, py::bytes, py::bytes> run(std::vector<std::string> arguments) {
  std::ostringstream out;
  std::ostringstream err;
  std::atomic<bool> is_stopped = false;
  // A search is unwound rather than asked for its best so far, which it might write to a file.
  const auto check = [&] { return is_stopped ? throw Interrupted() : false; };
  std::future<int> work = std::async(std::launch::async, [&] {
    const hopcast::sim::Watch watch(check);
    return hopcast::tools::run_command_line(std::move(arguments), {out, err, false, check});
  });
  while (!ends_soon(work)) {
    if (!is_stopped && PyErr_CheckSignals() != 0) is_stopped = true;
  }
  if (is_stopped) throw py::error_already_set();
  return {work.get(), py::bytes(out.str()), py::bytes(err.str())};
}

}  // namespace

PYBIND11_MODULE(_native, module) { module.def("run", run); }
