#include <cstdio>
#include <memory>

#include <fmt/core.h>

#include "hopcast/input/files.hpp"
#include "hopcast/topology/import/import.hpp"
#include "hopcast/topology/import/readers.hpp"

namespace hopcast::topology {
namespace {

// Empty if there is no such program. One that hangs, as nvidia-smi does on a lost GPU, is stopped.
std::string output_of(const std::string& command) {
  const std::unique_ptr<FILE, int (*)(FILE*)> pipe(popen(("timeout 60 " + command + " 2>/dev/null").c_str(), "r"),
                                                   pclose);
  return pipe ? input::read_file(fmt::format("/dev/fd/{}", fileno(pipe.get())), kLargestTopologyFile) : "";
}

}  // namespace

bool add_to_survey(Survey& survey, std::string_view text, const std::string& source) {
  constexpr std::size_t kMostViews = 64;
  const std::size_t before = survey.nodes.size() + survey.fabrics.size();
  const Paste paste = clean_paste(text, source);
  for (const auto read :
       {read_xml, read_smi_matrices, read_smi_query, read_rocm_smi, read_lspci, read_slurm, read_ibnetdiscover})
    read(survey, paste);
  if (survey.nodes.size() > kMostViews)
    throw input::Error(source, fmt::format("the limit is {} descriptions of a node", kMostViews));
  const bool has_any = survey.nodes.size() + survey.fabrics.size() > before;
  if (has_any && paste.second_host)
    paste.fail(*paste.second_host, "this is the output of several hosts; give one host's at a time");
  return has_any;
}

void refuse_format(const std::string& source, std::string_view others) {
  throw input::Error(
      source,
      fmt::format(
          "expected the output of nvidia-smi topo -m or -p2p r, rocm-smi --showtopo, lspci -vv or ibnetdiscover, "
          "NCCL's or hwloc's XML, Slurm's topology.conf, or {}, in UTF-8",
          others));
}

Survey survey_this_machine() {
  Survey survey;
  for (const std::string arguments :
       {"topo -m", "topo -p2p r",
        "--format=csv --query-gpu=name,pci.bus_id,pcie.link.gen.max,pcie.link.width.current,pcie.link.width.max"}) {
    add_to_survey(survey, output_of("nvidia-smi " + arguments), "nvidia-smi " + arguments.substr(0, 12));
  }
  if (survey.nodes.empty()) add_to_survey(survey, output_of("rocm-smi --showtopo --showproductname"), "rocm-smi");
  Survey lspci;
  if (!add_to_survey(lspci, output_of("lspci -D -nn -vv"), "lspci") && !survey.nodes.empty())
    survey.assumptions.emplace_back("lspci is not installed, so ACS and the PCIe settings were not read.");
  const int gpus = lspci.nodes.empty() ? 0 : lspci.nodes[0].count(DeviceKind::gpu);
  if (survey.nodes.empty() && gpus == 0)
    throw input::Error("this machine",
                       "neither nvidia-smi, rocm-smi nor lspci finds a GPU; give files from the machine that has them");
  if (survey.nodes.empty()) return lspci;
  // In a container lspci sees the whole host, and nvidia-smi only the GPUs that may be used.
  if (gpus == survey.nodes[0].count(DeviceKind::gpu)) {
    survey.nodes.push_back(lspci.nodes[0]);
    survey.assumptions.insert(survey.assumptions.end(), lspci.assumptions.begin(), lspci.assumptions.end());
    survey.warnings.insert(survey.warnings.end(), lspci.warnings.begin(), lspci.warnings.end());
  } else if (!lspci.nodes.empty()) {
    survey.assumptions.push_back(
        fmt::format("lspci is left out, since it sees {} GPUs and nvidia-smi does not.", gpus));
  }
  return survey;
}

}  // namespace hopcast::topology
