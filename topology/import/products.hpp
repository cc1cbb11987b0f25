// From what drivers and lspci call a card to what it is.
#pragma once

#include <string>

namespace hopcast::topology {

// The catalogue's name for a GPU, given by its product name or as "10de:2330". Empty if it has none.
std::string catalogue_name(const std::string& product);

// The top speed of a NIC's port in Gb/s, or zero.
double port_gbps(const std::string& product);

}  // namespace hopcast::topology
