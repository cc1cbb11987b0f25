// Cluster files made from other tools' output. docs/machines.md says what is read and what is assumed.
#pragma once

#include <string_view>

#include "hopcast/topology/import/survey.hpp"

namespace hopcast::topology {

inline constexpr sim::Bytes kLargestTopologyFile = sim::mebibytes(64);

// Tells the formats apart by their contents; one text may hold several. False if it holds none.
bool add_to_survey(Survey& survey, std::string_view text, const std::string& source);

// Throws input::Error for a file that holds none. `others` names any other formats that the caller accepts.
[[noreturn]] void refuse_format(const std::string& source, std::string_view others);

// By running nvidia-smi and lspci.
Survey survey_this_machine();

struct ImportOptions {
  std::string gpu;  // a catalogue name or a JSON object; wins over the files
  int nodes = 0;    // wins over the files too, unless it is zero
};

struct Imported {
  input::Object file = input::Object();   // the machine as it was found
  input::Object sound = input::Object();  // the same devices, with every link and feature as the hardware allows
  // Why the GPU's model is not known, if it is not. The files then hold a stand-in, whose speeds mean nothing.
  std::string missing_model;
  bool shows_node = false;  // or else the node is the GPU's usual one
  int nics = 0;             // of a node, with those that are left out of the files
  int numa_nodes = 0;       // that hold its GPUs and NICs
  std::optional<FabricSurvey> fabric;
  Survey survey;  // that it was made from
  std::vector<std::string> assumptions;
  std::vector<std::string> warnings;
};

Imported assemble(const Survey& given, const ImportOptions& options);

struct OpenedCluster {
  input::Object file;
  std::optional<Imported> imported;  // if it was another tool's file
};

// As open_cluster, but the GPU need not be known.
OpenedCluster open_or_import(const std::string& argument, const std::string& gpu);

// Throws input::Error if the GPU's model is not known.
void require_model(const Imported& imported);

}  // namespace hopcast::topology
