hopcast_folder(traces
  USES input sim
  DATA data/config_keys.json data/families.json data/frameworks.json data/models.json)
target_include_directories(hopcast_traces SYSTEM PRIVATE ${PROTOZERO_DIR})
