public_inc = include_directories('include')
# Internal headers are included by layer: "core/arena.h".
internal_inc = include_directories('.')

# Lowest layer first. A layer includes only those above it in this list.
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
adapter_sources = files(
  'adapters/c_control.cc',
  'adapters/c_interface.cc',
  'adapters/cub.cc',
  'adapters/error_codes.cc',
  'adapters/order.cc',
  'adapters/plugins.cc',
)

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
cuda_args = ['-DCUCACHE_HAVE_CUDA=@0@'.format(have_cuda.to_int())]
if have_cuda
  cuda_sources += files(
    'adapters/intercept_memory.cc',
    'adapters/intercept_streams.cc',
    'driver/cuda/unwrapped.cc',  # Last, since it undoes the renaming.
  )
  foreach name : own_wrapped_calls
    cuda_args += '-D@0@=unwrapped_@0@'.format(name)
  endforeach
endif

# Each batch is compiled once, as one unit, for every library and test that has
# it. Only the last knows of CUDA, so the others stay when a build turns it off.
batches = {
  'base': base_sources,
  'simulator': simulator_sources,
  'pool': core_sources + policy_sources + order_sources + source_sources + pool_sources,
  'report': report_sources,
  'api': api_sources + adapter_sources,
  'layers': buffer_sources + packer_sources,
  'cuda': cuda_sources,
}
batch_objects = {}
cucache_objects = []
foreach name, sources : batches
  objects = static_library(
    'batch-' + name,
    sources,
    include_directories: [public_inc, internal_inc],
    cpp_args: [
      '-fno-plt',
      # Packing two pointers into a vector to store them takes longer than two stores.
      cxx.get_supported_arguments('-fno-tree-slp-vectorize'),
      name == 'cuda' ? cuda_args : [],
    ],
    dependencies: [
      threads_dep,
      fmt_headers_dep,
      json_dep,
      name == 'report' ? backtrace_headers_dep : [],
      name == 'cuda' ? cuda_headers_dep : [],
    ],
    gnu_symbol_visibility: 'inlineshidden',
    # A subproject's own defaults are ignored.
    override_options: meson.is_subproject() ? ['unity=on', 'unity_size=1000'] : [],
    pic: true,
  ).extract_all_objects(recursive: false)
  batch_objects += {name: objects}
  cucache_objects += objects
endforeach

cucache_lib = shared_library(
  'cucache',
  backtrace_object,
  have_cuda ? 'adapters/wrap_late.cc' : [],
  objects: cucache_objects,
  include_directories: [public_inc, internal_inc],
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
  cudart_major = cxx.get_define(
    'CUDART_VERSION',
    prefix: '#include <cuda_runtime_api.h>',
    dependencies: cuda_headers_dep,
  ).to_int() / 1000
  preload_exports = configure_file(
    input: 'adapters/preload.map.in',
    output: 'preload.map',
    configuration: {'major': cudart_major},
  )
  cucache_preload_lib = shared_library(
    'cucache-preload',
    'adapters/preload.cc',
    include_directories: [public_inc, internal_inc],
    cpp_args: ['-fno-exceptions', '-DCUCACHE_CUDA_MAJOR="@0@"'.format(cudart_major)],
    dependencies: [cuda_headers_dep, dl_dep],
    gnu_symbol_visibility: 'inlineshidden',
    link_args: [
      '-Wl,-Bsymbolic-functions',
      '-Wl,--version-script=' + meson.current_build_dir() / 'preload.map',
    ],
    link_depends: preload_exports,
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
  backtrace_object,
  objects: cucache_objects,
  install: true,
)
cucache_static_dep = declare_dependency(
  link_with: cucache_static_lib,
  link_args: system_libraries,
  include_directories: public_inc,
)
meson.override_dependency('cucache', cucache_static_dep, static: true)
# For the tests of internals.
cucache_internal_dep = declare_dependency(
  link_with: cucache_static_lib,
  include_directories: [public_inc, internal_inc],
  dependencies: [threads_dep, dl_dep, cudart_dep],
)

install_subdir('include/cucache', install_dir: get_option('includedir'))
pkgconfig.generate(
  cucache_lib,
  description: 'A caching allocator for CUDA',
  libraries_private: system_libraries,
)
