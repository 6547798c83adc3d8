# Test bodies are compiled without optimisation: they build in a third of the
# time, and the code under test is optimised all the same.
test_options = ['optimization=0']

catch_main = static_library(
  'catch-main',
  'support/catch_main.cc',
  include_directories: root_inc,
  dependencies: catch2_dep,
  override_options: test_options,
)
test_dep = declare_dependency(
  link_with: catch_main,
  include_directories: root_inc,
  dependencies: [catch2_dep, threads_dep],
  compile_args: [
    '-DCUCACHE_SOURCE_DIR="@0@"'.format(meson.project_source_root()),
  ],
)

subdir('driver')
subdir('core')
subdir('hazards')
subdir('footprint')
subdir('trace')
subdir('packer')
subdir('buffer')
subdir('matrix')
subdir('adapters')
subdir('differential')
subdir('programs')
