hopcast_folder(sim
  SOURCES demand.cpp engine.cpp event_queue.cpp plain_solver.cpp sharing.cpp symmetry.cpp
          task_graph.cpp timeline.cpp units.cpp)
