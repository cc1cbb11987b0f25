hopcast_folder(sim)
