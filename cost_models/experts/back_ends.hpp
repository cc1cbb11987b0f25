// What each back end makes of a shipment.
#pragma once

#include "hopcast/cost_models/experts/expert_group.hpp"

namespace hopcast::cost_models {

// Why the group cannot run it. Empty if it can.
std::string_view obstacle(const ExpertGroup& group, const traces::ExchangeSpec& exchange);

Haul haul_of(const ExpertGroup& group, const traces::ExchangeSpec& exchange, const Shipment& shipment);

Haul all_to_all_haul(const ExpertGroup& group, const Shipment& shipment);
Haul all_gather_haul(const ExpertGroup& group, const Shipment& shipment);
// With zero SMs it takes as many as keep up with the links.
Haul deepep_haul(const ExpertGroup& group, const Shipment& shipment, int sms);
Haul low_latency_haul(const ExpertGroup& group, const Shipment& shipment);
Haul thunderep_haul(const ExpertGroup& group, const Shipment& shipment);
// The limit of very many copies, which is too slow to reach copy by copy.
Haul aggregated_haul(const ExpertGroup& group, const traces::ExchangeSpec& exchange, const Shipment& shipment);

}  // namespace hopcast::cost_models
