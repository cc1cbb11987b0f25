#include "hopcast/cost_models/links/copy_route.hpp"

#include <algorithm>

#include <fmt/core.h>

namespace hopcast::cost_models {
namespace {

using topology::NodeType;
using topology::Place;

class Router {
 public:
  Router(const Machine& machine, const CopyRequest& request, std::uint64_t flow)
      : machine_(machine),
        cluster_(machine.cluster()),
        request_(request),
        flow_(flow),
        access_{request.engine, request.chunk > sim::Bytes() ? std::min(request.chunk, request.size) : request.size} {}

  CopyRoute route() const {
    if (request_.from == request_.to) throw input::Error("--to", "must differ from --from");
    if (!request_.from || !request_.to) return with_host();
    if (request_.pageable) throw input::Error("--pageable", "applies to copies to or from the host");
    const Rank from = *request_.from;
    const Rank to = *request_.to;
    const Place a = cluster_.place(from);
    const Place b = cluster_.place(to);
    const bool nvlink = has_nvlink(cluster_, a, b);
    const bool bounces = request_.path == PathChoice::host_bounce;
    if (a.node != b.node && (!nvlink || bounces || request_.path == PathChoice::pxn)) return between_nodes(from, to);
    if (request_.path == PathChoice::pxn) throw input::Error("--path", "pxn is for GPUs of different nodes; use auto");

    const NodeType& type = cluster_.type(a);
    const topology::DeviceId source = type.gpu_device(a.gpu);
    if (!bounces && (nvlink || type.has_pcie_p2p(a.gpu, b.gpu))) {
      Leg leg = start_leg(from, GpuResource::send_engines, "copy.setup_us");
      if (nvlink) add_nvlink(leg.path, machine_, a, b, access_);
      if (!nvlink) add_write(leg.path, machine_, a, type.host_route(source, type.gpu_device(b.gpu)), access_);
      const bool detours =
          !nvlink && type.spec().acs && type.host_route(source, type.gpu_device(b.gpu)).reach < topology::Reach::host;
      return {"p2p", detours ? "ACS sends it up to the host bridge and back" : "", {leg}};
    }
    const bool are_unlike =
        (type.gpu(a.gpu).is_geforce || type.gpu(b.gpu).is_geforce) && type.gpu(a.gpu).name != type.gpu(b.gpu).name;
    const std::string lack = fmt::format("gpu{} and gpu{} have no P2P{}", from, to,
                                         are_unlike ? ", since a GeForce card has none with another model" : "");
    if (request_.path == PathChoice::p2p) {
      throw input::Error("--path", lack + "; use host-bounce or auto" +
                                       (are_unlike ? "" : ", or --set cluster.p2p=true to see what it would give"));
    }
    return {"host-bounce", bounces ? "" : lack, {staged(upload(from, source), from), staged(download(to, source), to)}};
  }

 private:
  Leg start_leg(Rank rank, GpuResource engines, std::string_view setup) const {
    Leg leg = {.setup = sim::microseconds(machine_.profile().get(setup))};
    if (request_.engine == Mover::copy_engine) leg.path.loads.push_back({machine_.resource(rank, engines), 1, 0});
    return leg;
  }

  Leg upload(Rank rank, topology::DeviceId owner) const {
    Leg leg = start_leg(rank, GpuResource::send_engines, "copy.setup_us");
    add_upload(leg.path, machine_, cluster_.place(rank), owner, access_);
    leg.takes_turns = request_.engine == Mover::copy_engine;
    return leg;
  }

  Leg download(Rank rank, topology::DeviceId owner) const {
    Leg leg = start_leg(rank, GpuResource::receive_engines, "copy.read_setup_us");
    add_download(leg.path, machine_, cluster_.place(rank), owner, access_);
    leg.takes_turns = request_.engine == Mover::copy_engine;
    return leg;
  }

  // The driver hands each buffer over between the two GPUs, and a GPU's uploads and downloads partly take turns.
  Leg staged(Leg leg, Rank rank) const {
    leg.setup += sim::microseconds(machine_.profile().get("copy.staging_us"));
    if (request_.store_and_forward) return leg;
    leg.path.loads.push_back({machine_.resource(rank, GpuResource::staging),
                              seconds_per_byte(machine_, leg.path) * machine_.profile().get("copy.staging_turn"), 0});
    return leg;
  }

  // On an idle stream, NVIDIA's driver writes a short copy from the host into the GPU's commands. The probe shows that
  // on an H100 up to exactly this size, and not for copies that follow others.
  bool is_inline(Rank rank) const {
    constexpr sim::Bytes kLongestInline = sim::kibibytes(24);
    const bool is_alone = !request_.queued && access_.message == request_.size;
    return is_alone && request_.size <= kLongestInline && request_.engine == Mover::copy_engine &&
           !is_amd(cluster_.gpu(rank).generation);
  }

  // Writing the commands takes the host time for each byte, but the GPU then has nothing more to ask it for.
  Leg from_host(Rank rank, topology::DeviceId gpu) const {
    Leg leg = download(rank, gpu);
    if (!is_inline(rank)) return leg;
    const Leg write = upload(rank, gpu);
    const double writing_s = request_.size.count() / (1e9 * machine_.profile().get("copy.inline_gb_s"));
    leg.setup = write.setup + sim::seconds(writing_s);
    leg.path.latency = write.path.latency;
    return leg;
  }

  CopyRoute with_host() const {
    if (request_.path != PathChoice::automatic)
      throw input::Error("--path", "a copy to or from the host has one path; use auto");
    const Rank rank = request_.from ? *request_.from : *request_.to;
    const Place place = cluster_.place(rank);
    const NodeType& type = cluster_.type(place);
    const topology::DeviceId gpu = type.gpu_device(place.gpu);
    CopyRoute route = {"pinned", "", {request_.from ? upload(rank, gpu) : from_host(rank, gpu)}};
    if (!request_.pageable) return route;
    if (request_.engine == Mover::kernel)
      throw input::Error("--pageable", "a kernel needs pinned memory; use --engine copy");

    // The CPU reads each byte and writes it again.
    Leg memcpy;
    const topology::Hop memory = type.host_route(gpu, type.memory_of(gpu)).hops.back();
    memcpy.path.loads = {{cluster_.wire(place, memory), 2 / machine_.links().memory_share}};
    memcpy.path.cap = 1e9 * machine_.profile().get("copy.pageable_gb_s");
    route.name = "pageable";
    route.legs.insert(request_.from ? route.legs.end() : route.legs.begin(), memcpy);
    return route;
  }

  // GPUs that have the same nearest NICs take them in turn.
  NetworkEnd network_end(const Place& place) const {
    const NodeType& type = cluster_.type(place);
    if (type.nic_count() == 0) throw input::Error("--path", "the nodes have no NIC; use auto");
    const std::vector<int>& nics = type.nearest_nics(place.gpu);
    const bool direct = type.spec().gpudirect && machine_.network() != topology::Network::tcp;
    return {place, nics[place.gpu % nics.size()], direct && request_.path != PathChoice::host_bounce};
  }

  CopyRoute between_nodes(Rank from, Rank to) const {
    NetworkEnd source = network_end(cluster_.place(from));
    const NetworkEnd target = network_end(cluster_.place(to));
    const bool direct = source.direct && target.direct;
    CopyRoute route = {direct ? "gpudirect" : "host-bounce"};
    if (!direct && request_.path != PathChoice::host_bounce) {
      route.reason = "the NICs cannot reach GPU memory";
      if (request_.path != PathChoice::automatic)
        throw input::Error("--path", route.reason + "; use host-bounce or auto");
    }
    // PXN first crosses NVLink to the GPU on the target's rail.
    if (request_.path == PathChoice::pxn && source.gpu.gpu != target.gpu.gpu) {
      Place relay = source.gpu;
      relay.gpu = target.gpu.gpu % cluster_.type(relay).gpu_count();
      if (!has_nvlink(cluster_, source.gpu, relay)) {
        throw input::Error(
            "--path", fmt::format("pxn needs NVLink from gpu{} to the GPU on the rail of gpu{}; use auto", from, to));
      }
      route.name = "pxn";
      add_nvlink(route.legs.emplace_back(start_leg(from, GpuResource::send_engines, "copy.setup_us")).path, machine_,
                 source.gpu, relay, access_);
      source = network_end(relay);
    }

    const auto nic = [&](const NetworkEnd& end) { return cluster_.type(end.gpu).nic_device(end.nic); };
    if (!source.direct) route.legs.push_back(upload(from, nic(source)));
    Path& wire = route.legs.emplace_back().path;
    add_network(wire, machine_, source, target, access_.message, flow_);
    if (machine_.network() == topology::Network::tcp)
      wire.cap = std::min(wire.cap, machine_.links().socket_rate.bytes_per_second());
    if (!target.direct) route.legs.push_back(download(to, nic(target)));
    return route;
  }

  const Machine& machine_;
  const topology::Cluster& cluster_;
  const CopyRequest& request_;
  std::uint64_t flow_;
  Access access_;
};

}  // namespace

CopyRoute route_copy(const Machine& machine, const CopyRequest& request, std::uint64_t flow) {
  return Router(machine, request, flow).route();
}

}  // namespace hopcast::cost_models
