public_inc = include_directories('include')
# Internal headers are included by layer: "core/arena.h".
internal_inc = include_directories('.')

# Lowest layer first. A layer includes only those above it in this list.
cucache_sources = []
subdir('base')
subdir('driver')
subdir('core')
subdir('policy')
subdir('order')
subdir('source')
subdir('pool')
subdir('report')
subdir('api')
subdir('buffer')
subdir('packer')
cucache_sources += files(
  'adapters/c_control.cc',
  'adapters/c_interface.cc',
  'adapters/cub.cc',
  'adapters/error_codes.cc',
  'adapters/order.cc',
  'adapters/plugins.cc',
)

cucache_args = ['-DCUCACHE_HAVE_CUDA=@0@'.format(have_cuda.to_int()), '-fno-plt']
# Packing two pointers into a vector to store them takes longer than two stores.
cucache_args += cxx.get_supported_arguments('-fno-tree-slp-vectorize')
# The calls that adapters/intercepted.h lists and that the library itself makes.
# driver/cuda/unwrapped.cc says why they are renamed.
own_wrapped_calls = [
  'cudaMalloc',
  'cudaMallocPitch',
  'cudaHostAlloc',
  'cudaMallocManaged',
  'cudaFree',
  'cudaFreeHost',
  'cudaGetLastError',
  'cudaPeekAtLastError',
  'cudaMemGetInfo',
  'cudaDeviceSynchronize',
  'cudaStreamDestroy',
]
if have_cuda
  cucache_sources += files(
    'adapters/intercept_memory.cc',
    'adapters/intercept_streams.cc',
    'driver/cuda/unwrapped.cc',
  )
  foreach name : own_wrapped_calls
    cucache_args += '-D@0@=unwrapped_@0@'.format(name)
  endforeach
endif

# Compiled once, for the installed libraries and for the tests of internals.
cucache_objects = static_library(
  'cucache-objects',
  cucache_sources,
  include_directories: [public_inc, internal_inc],
  cpp_args: cucache_args,
  dependencies: [threads_dep, dl_dep, cudart_dep, fmt_headers_dep, json_dep],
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
  link_args: [
    '-Wl,--version-script=' + meson.current_source_dir() / 'adapters/exports.map',
    '-Wl,-z,nodelete',  # Threads' exit handlers and the fork handler outlive any dlclose.
    '-Wl,-Bsymbolic-functions',
    '-Wl,--enable-new-dtags',  # LD_LIBRARY_PATH may choose another cudart.
  ],
  link_depends: 'adapters/exports.map',
  version: meson.project_version(),
  install: true,
  install_rpath: have_cuda ? cuda_libdir : '',
)
cucache_dep = declare_dependency(
  link_with: cucache_lib,
  include_directories: public_inc,
  dependencies: threads_dep,
)
meson.override_dependency('cucache', cucache_dep, static: false)

# For `cucache run`. It is built here, as it loads libcucache from its own folder.
if have_cuda
  cucache_preload_lib = shared_library(
    'cucache-preload',
    'adapters/preload.cc',
    include_directories: [public_inc, internal_inc],
    cpp_args: '-fno-exceptions',
    dependencies: [cuda_headers_dep, dl_dep],
    gnu_symbol_visibility: 'inlineshidden',
    link_args: '-Wl,-Bsymbolic-functions',
    # It is loaded into programs that have no sanitizer's runtime.
    override_options: ['b_sanitize=none'],
    install: true,
  )
endif

# No package names a CUDA runtime: that would override the program's choice
# between the shared and the static one.
system_libraries = ['-lstdc++', '-lm', '-ldl', '-lpthread']
cucache_static_lib = static_library(
  'cucache',
  objects: cucache_objects.extract_all_objects(recursive: false),
  install: true,
)
cucache_static_dep = declare_dependency(
  link_with: cucache_static_lib,
  link_args: system_libraries,
  include_directories: public_inc,
)
meson.override_dependency('cucache', cucache_static_dep, static: true)

install_subdir('include/cucache', install_dir: get_option('includedir'))
pkgconfig.generate(
  cucache_lib,
  description: 'A caching allocator for CUDA',
  libraries_private: system_libraries,
)
