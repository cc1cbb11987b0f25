// What the terms that several tables share mean. Each is a sentence of a legend.
#pragma once

#include <string_view>

namespace hopcast::tools {

inline constexpr std::string_view kMfuLegend = "MFU: the model's FLOP/s as a share of the GPUs' 16-bit peak.";
inline constexpr std::string_view kPeakMemoryLegend = "GiB: peak memory on the fullest GPU.";
inline constexpr std::string_view kExposedLegend = "exposed: communication that compute waits for.";
inline constexpr std::string_view kWireLegend = "on the wire: the bytes with their headers.";
inline constexpr std::string_view kRecordedTimesLegend =
    "exposed: time in which compute waits. transfer: moving the bytes. wait: waiting for a late rank to join in.";

}  // namespace hopcast::tools
