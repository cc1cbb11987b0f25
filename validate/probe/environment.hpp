// The variables that the probe reads, sets and records.
#pragma once

#include "session.hpp"

namespace hopcast::probe {

// Takes this process's place among the others from torchrun, Open MPI, MPICH or Slurm.
void read_launcher(Options& options);

// Sets those variables of CUDA and NCCL whose other values could deadlock the probe, whatever the user exported. It
// must come before the first call to either. Returns what it set.
Json force_safe_settings(bool may_use_nccl);

// The other NCCL_* variables. Once a communicator has been made, those of NCCL's configuration files are among them.
Json nccl_settings();

}  // namespace hopcast::probe
