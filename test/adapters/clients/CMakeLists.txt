cmake_minimum_required(VERSION 3.18)
project(client C CXX)

add_executable(app native.cc)
find_package(cucache 0.2 REQUIRED)
target_link_libraries(app PRIVATE cucache::cucache)

# CUDA_INCLUDE, CUDART and CUBLAS come from the command line.
if(TARGET cucache::matrix)
  add_library(matrix_object OBJECT matrix.cc)
  target_link_libraries(matrix_object PRIVATE cucache::matrix)
  foreach(library matrix matrix_static)
    add_executable(${library} $<TARGET_OBJECTS:matrix_object>)
    target_link_libraries(${library} PRIVATE cucache::${library} ${CUBLAS} ${CUDART})
  endforeach()
endif()

if(CUDART)
  include_directories(${CUDA_INCLUDE})
  foreach(library wrap wrap_static)
    add_executable(${library} app.c)
    target_link_libraries(${library} PRIVATE cucache::${library} ${CUDART})
  endforeach()
endif()
