hopcast_folder(topology
  USES input sim
  LIBRARIES Boost::headers pugixml::pugixml
  DATA data/clusters.json data/gpus.json data/hosts.json)
