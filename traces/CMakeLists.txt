hopcast_folder(traces
  SOURCES block_builder.cpp generator.cpp hugging_face.cpp job.cpp job_check.cpp layers.cpp model.cpp model_file.cpp
          schedule.cpp experts/exchange.cpp experts/kernels.cpp experts/placement.cpp experts/routing.cpp
  USES input sim
  DATA data/architectures.json data/frameworks.json data/models.json)
