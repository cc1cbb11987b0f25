hopcast_folder(cost_models
  USES input sim topology traces
  DATA data/constants.json data/fitted.json data/nccl_tuner.json)
