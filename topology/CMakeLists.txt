hopcast_folder(topology
  SOURCES cluster.cpp cluster_file.cpp fabric.cpp flaws.cpp gpu.cpp long_form.cpp node.cpp pcie.cpp short_form.cpp
  USES input sim
  LIBRARIES Boost::headers
  DATA data/clusters.json data/gpus.json data/hosts.json)
