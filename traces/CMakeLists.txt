hopcast_folder(traces
  SOURCES block_builder.cpp generator.cpp hugging_face.cpp job.cpp job_check.cpp layers.cpp model.cpp model_file.cpp
          schedule.cpp data_plane.cpp job_options.cpp layout.cpp linear_writer.cpp parts.cpp state_mover.cpp
          sublayers.cpp trace_builder.cpp update.cpp
 experts/exchange.cpp experts/kernels.cpp experts/placement.cpp experts/routing.cpp
  USES input sim
  DATA data/architectures.json data/frameworks.json data/models.json)
