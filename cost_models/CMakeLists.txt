hopcast_folder(cost_models
  USES input sim topology traces
  LIBRARIES Boost::headers
  DATA data/constants.json data/fitted.json data/nccl_tuner.json data/rccl_tuner.json)
