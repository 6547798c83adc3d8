cmake_minimum_required(VERSION 3.19)
project(client CXX)
add_executable(app ../native.cc)

include(FetchContent)
FetchContent_Declare(cucache URL ${CUCACHE_URL})
FetchContent_MakeAvailable(cucache)
execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND meson setup ${cucache_BINARY_DIR} ${cucache_SOURCE_DIR}
  --prefix=${cucache_BINARY_DIR}/usr --libdir=lib -Dmatrix=disabled -Dcommand=disabled -Dtests=disabled
  -Dbenchmarks=disabled ${CUCACHE_OPTIONS})
execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND meson install -C ${cucache_BINARY_DIR})
find_package(cucache 0.2 REQUIRED PATHS ${cucache_BINARY_DIR}/usr NO_DEFAULT_PATH)
target_link_libraries(app PRIVATE cucache::cucache)
