// Puts the files about a machine together: how it is, how it should be, and the logs measured on it.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "hopcast/topology/import/import.hpp"
#include "hopcast/validate/doctor/evidence.hpp"
#include "hopcast/validate/doctor/inspection.hpp"

namespace hopcast::validate {

struct MachineFiles {
  std::optional<input::Object> given;  // a cluster file or a preset, which says what the machine should be
  topology::Survey survey;             // from its topology files
  std::vector<std::pair<std::string, Recording>> recordings;  // each with its file
  std::string gpu;                                            // a name in the catalogue, if the user says
  int nodes = 0;                                              // likewise
  bool needs_gpu = false;                                     // to be known, even if there are no logs
  // Changes each cluster file before it is read, as --set does. May be empty.
  std::function<input::Object(const input::Object&)> edit;

  bool has_survey() const { return !survey.nodes.empty() || !survey.fabrics.empty(); }
};

// A topology file, a benchmark's log, or both pasted together. Throws input::Error if it is neither.
void add_machine_file(MachineFiles& files, const std::string& path, const LogHints& hints,
                      std::vector<std::string>& warnings);

struct DoctorInput {
  // With the faults that the files state outright, and without. None if no file says what the GPU is.
  std::optional<topology::Cluster> found;
  std::optional<topology::Cluster> sound;
  bool has_topology = false;
  std::vector<Finding> findings;
  std::vector<std::string> unchecked;  // what the topology files do not show, each with the command that would
  std::vector<Log> logs;               // each on the machine as it was found
};

DoctorInput take_in(const MachineFiles& files, std::vector<std::string>& warnings);

}  // namespace hopcast::validate
