cmake_minimum_required(VERSION 3.25)
project(treemill LANGUAGES CXX)

set(TREEMILL_CUDA AUTO CACHE STRING "AUTO (if nvcc can build it), ON, OFF, or EMULATE (for tests)")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)
include_directories(csrc)

# Both devices must round alike, so neither compiler may fuse a multiply with an add.
string(APPEND CMAKE_CXX_FLAGS " -ffp-contract=off -fno-math-errno -fno-trapping-math -Wall")
string(APPEND CMAKE_CUDA_FLAGS " --fmad=false -Xcompiler=-ffp-contract=off"
       " --extended-lambda --expt-relaxed-constexpr -diag-suppress=554")
if(CMAKE_VERSION VERSION_LESS 3.25.2)  # which ignores CMAKE_CUDA_STANDARD 20
  string(APPEND CMAKE_CUDA_FLAGS " -std=c++20")
endif()

file(GLOB_RECURSE common_sources CONFIGURE_DEPENDS csrc/common/*.cpp)
file(GLOB binding_sources CONFIGURE_DEPENDS csrc/python/bind_*.cpp)
file(GLOB_RECURSE portable_sources CONFIGURE_DEPENDS csrc/portable/*.cpp)
file(GLOB_RECURSE cpu_sources CONFIGURE_DEPENDS csrc/cpu/*.cpp)
file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS csrc/cuda/*.cu)

# Host code that knows nothing of the backend is compiled once and linked into both modules.
add_library(common OBJECT ${common_sources})
add_library(bindings OBJECT ${binding_sources})
target_link_libraries(bindings PRIVATE pybind11::module)
# Most of a binding file's time goes to pybind11's own templates, so they are compiled as one.
set_target_properties(bindings PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(bindings PRIVATE $<IF:$<CONFIG:Release>,-O1,-O0>)

function(add_backend name)
  pybind11_add_module(${name} NO_EXTRAS csrc/python/module.cpp ${ARGN})
  target_compile_definitions(${name} PRIVATE TREEMILL_MODULE=${name})
  target_link_libraries(${name} PRIVATE common bindings Threads::Threads)
  install(TARGETS ${name} DESTINATION treemill COMPONENT ${name})
endfunction()

add_backend(_cpu ${cpu_sources} ${portable_sources})

# CMake gives a file one language, so the CUDA build reaches portable code through wrappers. There
# is one for each folder, since nvcc takes longer over its headers than over such a file.
file(GLOB portable_folders RELATIVE ${CMAKE_SOURCE_DIR}/csrc/portable csrc/portable/*)
list(FILTER portable_folders EXCLUDE REGEX "[.]")
foreach(folder IN LISTS portable_folders)
  file(GLOB members CONFIGURE_DEPENDS csrc/portable/${folder}/*.cpp)
  list(TRANSFORM members REPLACE ".+" "#include \"\\0\"\n")
  string(JOIN "" includes ${members})
  file(CONFIGURE OUTPUT portable/${folder}.cu CONTENT "${includes}")
  list(APPEND cuda_sources ${CMAKE_CURRENT_BINARY_DIR}/portable/${folder}.cu)
endforeach()

# The build environment's nvcc wheel wins over PATH; nothing else is searched. pip puts that
# wheel in a folder that only Python knows of.
execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(*sys.path[1:], sep=';', end='')"
                OUTPUT_VARIABLE python_path)
find_program(NVCC nvcc PATHS ${python_path} ENV PATH
             PATH_SUFFIXES nvidia/cu13/bin NO_DEFAULT_PATH NO_CACHE)

include(csrc/cuda.cmake)
if(TREEMILL_CUDA STREQUAL OFF)
  set(why_no_cuda "TREEMILL_CUDA was OFF")
elseif(NOT TREEMILL_CUDA STREQUAL EMULATE)
  find_cuda_obstacle("${NVCC}" why_no_cuda)
endif()

if(TREEMILL_CUDA STREQUAL EMULATE)
  include(tests/emulator/emulator.cmake)
elseif(why_no_cuda AND TREEMILL_CUDA STREQUAL ON)
  message(FATAL_ERROR "${why_no_cuda}. Set TREEMILL_FETCH_NVCC=1 to fetch NVIDIA's compiler.")
elseif(why_no_cuda)
  message(WARNING "Building for the CPU alone: ${why_no_cuda}.")
else()
  set(CMAKE_CUDA_COMPILER ${NVCC})
  if(NVCC MATCHES "^(.*/nvidia/cu13)/bin/")  # wheels ship lib/, nvcc expects lib64/
    string(APPEND CMAKE_CUDA_FLAGS " -L${CMAKE_MATCH_1}/lib")
  endif()
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    find_cuda_architectures("${NVCC}" CMAKE_CUDA_ARCHITECTURES)
  endif()
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  enable_language(CUDA)
  add_backend(_cuda ${cuda_sources})
endif()

string(REPLACE ";" " " architectures "${CMAKE_CUDA_ARCHITECTURES}")
configure_file(csrc/python/build.hpp.in generated/build.hpp)
set_source_files_properties(csrc/python/module.cpp PROPERTIES
                            INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR}/generated)
