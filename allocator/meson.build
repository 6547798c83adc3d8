public_inc = include_directories('include')
# Internal headers are included by layer: "core/arena.h".
internal_inc = include_directories('.')

# Lowest layer first. A layer includes only those above it in this list.
cucache_sources = []
subdir('base')
subdir('driver')
subdir('core')
subdir('pool')
subdir('report')
subdir('api')
subdir('buffer')
subdir('packer')

# Compiled once, for the installed libraries and for the tests of internals.
cucache_objects = static_library(
  'cucache-objects',
  cucache_sources,
  include_directories: [public_inc, internal_inc],
  cpp_args: ['-DCUCACHE_HAVE_CUDA=@0@'.format(have_cuda.to_int()), '-fno-plt'],
  dependencies: [threads_dep, dl_dep, cudart_dep],
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
)
cucache_internal_dep = declare_dependency(
  link_with: cucache_objects,
  include_directories: [public_inc, internal_inc],
  dependencies: [threads_dep, dl_dep, cudart_dep],
)

cucache_lib = shared_library(
  'cucache',
  link_whole: cucache_objects,
  dependencies: [threads_dep, dl_dep, cudart_dep],
  # Threads' exit handlers and the fork handler outlive any dlclose.
  link_args: ['-Wl,-z,nodelete', '-Wl,-Bsymbolic-functions'],
  version: meson.project_version(),
  install: true,
)
cucache_dep = declare_dependency(
  link_with: cucache_lib,
  include_directories: public_inc,
  dependencies: threads_dep,
)
meson.override_dependency('cucache', cucache_dep)

install_subdir('include/cucache', install_dir: get_option('includedir'))
pkgconfig.generate(cucache_lib, description: 'A caching allocator for CUDA')
