hopcast_folder(topology
  USES input sim
  LIBRARIES Boost::headers
  DATA data/clusters.json data/gpus.json data/hosts.json)
