cmake_minimum_required(VERSION 3.18)
project(client C CXX)

add_executable(app native.cc)
find_package(cucache 0.1 REQUIRED)
target_link_libraries(app PRIVATE cucache::cucache)

# CUDA_INCLUDE and CUDART come from the command line.
if(CUDART)
  include_directories(${CUDA_INCLUDE})
  foreach(library wrap wrap_static)
    add_executable(${library} app.c)
    target_link_libraries(${library} PRIVATE cucache::${library} ${CUDART})
  endforeach()
endif()
