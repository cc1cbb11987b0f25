# Only pip builds this, and it brings pybind11.
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

pybind11_add_module(_native NO_EXTRAS native.cpp)
target_link_libraries(_native PRIVATE hopcast::tools)
# Other modules in the process, such as PyTorch's, have their own copies of the libraries that we use.
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
install(TARGETS _native DESTINATION hopcast)
