openblas_dep = dependency('openblas', required: get_option('matrix'), include_type: 'system')
have_matrix = openblas_dep.found()
if have_matrix and have_cuda
  cublas_dep = cxx.find_library('cublas', dirs: cuda_libdir, required: get_option('matrix'))
  have_matrix = get_option('matrix').require(
    nvcc.found() and cublas_dep.found(),
    error_message: 'the kernels need nvcc; set -Dtoolkit, or -Dcuda=disabled',
  ).allowed()
endif
summary('cucache-matrix', have_matrix)
if not have_matrix
  subdir_done()
endif

matrix_public_inc = include_directories('include')
# Included by layer, lowest first: kernels, compute, io, api.
matrix_internal_inc = include_directories('.')

matrix_sources = files(
  'compute/openblas.cc',
  'compute/operation.cc',
  'compute/transfer.cc',
  'compute/view.cc',
  'io/binary.cc',
  'io/files.cc',
  'io/text.cc',
  'api/cu_device.cc',
  'api/cu_matrix.cc',
  'api/cu_vector.cc',
  'api/owners.cc',
  'api/shapes.cc',
  'api/temporaries.cc',
)
matrix_kernels = []
matrix_gpu_deps = []
if have_cuda
  matrix_sources += files('compute/cublas.cc')
  matrix_gpu_deps = [cudart_dep, cublas_dep]

  matrix_kernels = custom_target(
    'matrix-kernels',
    input: 'kernels/launch.cu',
    output: 'launch.o',
    depfile: 'launch.d',
    command: [nvcc, nvcc_args, '-I' + meson.current_source_dir()],
  )
endif

# All but the kernel launches and cuBLAS, for which the tests have stand-ins.
cucache_matrix_objects = static_library(
  'cucache-matrix-objects',
  matrix_sources,
  include_directories: [public_inc, internal_inc, matrix_public_inc, matrix_internal_inc],
  cpp_args: [
    '-DCUCACHE_HAVE_CUDA=@0@'.format(have_cuda.to_int()),
    '-DCUCACHE_GPU_ARCHS="@0@"'.format(','.join(gpu_archs)),
  ],
  dependencies: [threads_dep, dl_dep, openblas_dep, cuda_headers_dep],
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
)

cucache_matrix_lib = shared_library(
  'cucache-matrix',
  matrix_kernels,
  link_whole: cucache_matrix_objects,
  dependencies: [cucache_dep, dl_dep, openblas_dep, matrix_gpu_deps],
  link_args: [
    '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
    '-Wl,-Bsymbolic-functions',
    '-Wl,--enable-new-dtags',
  ],
  link_depends: 'exports.map',
  version: meson.project_version(),
  install: true,
  install_rpath: have_cuda ? '$ORIGIN:' + cuda_libdir : '$ORIGIN',
)
cucache_matrix_dep = declare_dependency(
  link_with: cucache_matrix_lib,
  include_directories: matrix_public_inc,
  dependencies: cucache_dep,
)
meson.override_dependency('cucache-matrix', cucache_matrix_dep, static: false)

# As with the CUDA runtime, the program chooses which cuBLAS this is linked to.
cucache_matrix_static_lib = static_library(
  'cucache-matrix',
  matrix_kernels,
  objects: cucache_matrix_objects.extract_all_objects(recursive: false),
  install: true,
)
meson.override_dependency(
  'cucache-matrix',
  declare_dependency(
    link_with: cucache_matrix_static_lib,
    include_directories: matrix_public_inc,
    dependencies: [cucache_static_dep, openblas_dep],
  ),
  static: true,
)

install_subdir('include/cucache', install_dir: get_option('includedir'))
pkgconfig.generate(
  cucache_matrix_lib,
  description: 'Matrices on cuBLAS that allocate through cucache',
  requires: cucache_lib,
  libraries_private: '-lopenblas',
)
install_data('cucache-matrix.cmake', install_dir: cmake_package_dir)

matrix_example = executable('train', 'example/train.cc', dependencies: cucache_matrix_dep)
