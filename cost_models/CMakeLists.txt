hopcast_folder(cost_models
  SOURCES kernels.cpp profile.cpp
          links/copy.cpp links/copy_route.cpp links/framing.cpp links/machine.cpp links/paths.cpp links/traffic.cpp
          links/haul.cpp links/host_work.cpp
          collectives/algorithms.cpp collectives/benchmark.cpp collectives/nccl.cpp collectives/ring_search.cpp
          collectives/settings.cpp collectives/stepwise.cpp collectives/team.cpp collectives/timing.cpp
          collectives/transport.cpp collectives/tuner.cpp collectives/wiring.cpp
          experts/aggregation.cpp experts/back_ends.cpp experts/deepep.cpp experts/expert_group.cpp
          experts/over_nccl.cpp experts/thunderep.cpp
  USES input sim topology traces
  DATA data/constants.json data/fitted.json)
