# Builds the CUDA sources with the host compiler, against include/cuda_runtime.h.
set_source_files_properties(${cuda_sources} PROPERTIES LANGUAGE CXX)
add_backend(_cuda ${cuda_sources} tests/emulator/scheduler.cpp tests/emulator/launches.cpp)
target_include_directories(_cuda PRIVATE tests/emulator/include)
target_compile_definitions(_cuda PRIVATE TREEMILL_EMULATE_CUDA)
target_compile_options(_cuda PRIVATE -O1 -g1 -fno-strict-aliasing -Wno-unknown-pragmas)
target_precompile_headers(_cuda PRIVATE <cuda_runtime.h> <algorithm> <stdexcept> <string>)
