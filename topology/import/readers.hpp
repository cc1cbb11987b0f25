// One reader for each format. Each adds to `survey` whatever the paste holds of its format, which may be nothing.
#pragma once

#include <pugixml.hpp>

#include "hopcast/topology/import/paste.hpp"
#include "hopcast/topology/import/survey.hpp"

namespace hopcast::topology {

void read_smi_matrices(Survey& survey, const Paste& paste);
void read_smi_query(Survey& survey, const Paste& paste);
// Its matrices look like those of nvidia-smi.
bool is_of_rocm_smi(const Paste& paste);
void read_rocm_smi(Survey& survey, const Paste& paste);
void read_lspci(Survey& survey, const Paste& paste);
void read_slurm(Survey& survey, const Paste& paste);
void read_ibnetdiscover(Survey& survey, const Paste& paste);

// The upper byte of a PCI class is 0x02 for every kind of network controller.
constexpr bool is_network_class(int pci_class) { return pci_class >> 8 == 0x02; }

// The XML that was parsed from a paste's lines, from `first_line` on.
struct XmlPaste {
  const Paste& paste;
  std::size_t first_line = 0;

  [[noreturn]] void fail(std::ptrdiff_t offset, const std::string& cause) const;
  [[noreturn]] void fail(pugi::xml_node element, const std::string& cause) const {
    fail(element.offset_debug(), cause);
  }
  // An attribute that is absent or empty gives `fallback`.
  double number(pugi::xml_node element, const char* name, input::Range range, double fallback) const;
  void check_depth(pugi::xml_node element, int depth) const;
};

void read_nccl_xml(Survey& survey, const XmlPaste& xml, pugi::xml_node system);
void read_hwloc_xml(Survey& survey, const XmlPaste& xml, pugi::xml_node root);
// Either of the two.
void read_xml(Survey& survey, const Paste& paste);

}  // namespace hopcast::topology
