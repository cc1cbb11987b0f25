hopcast_folder(traces
  USES input sim
  DATA data/architectures.json data/frameworks.json data/models.json)
