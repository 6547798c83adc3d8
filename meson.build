project(
  'cucache',
  'cpp',
  version: '0.2.0',
  meson_version: '>=1.0.0',
  default_options: [
    'cpp_std=c++20',
    'optimization=2',
    'debug=false',
    'warning_level=2',
    # The files of a target are compiled as one, so that their headers are read once.
    'unity=on',
    'unity_size=1000',
  ],
)

cxx = meson.get_compiler('cpp')
# Clang checks that what a lock guards is touched only under that lock.
if cxx.get_id() == 'clang'
  add_project_arguments('-Wthread-safety', language: 'cpp')
endif
fs = import('fs')
pkgconfig = import('pkgconfig')
toolkit = get_option('toolkit')
if get_option('wheel')
  subdir('allocator/python/needs')
endif
threads_dep = dependency('threads')
dl_dep = cxx.find_library('dl', required: false)
fmt_dep = dependency('fmt', version: '>=8.1')
json_dep = dependency('nlohmann_json', version: '>=3.9')
cxx.has_header('utf8cpp/utf8.h', required: true)
# The allocator library links to nothing but the CUDA runtime.
fmt_headers_dep = declare_dependency(
  dependencies: fmt_dep.partial_dependency(compile_args: true, includes: true),
  compile_args: '-DFMT_HEADER_ONLY',
)

# Meson's own CUDA dependency rejects toolkits that were assembled from wheels,
# and prefers the static runtime, so the toolkit is located here.
nvcc = find_program(
  toolkit == '' ? 'nvcc' : toolkit / 'bin/nvcc',
  required: false,
)
cuda_roots = [toolkit]
if toolkit == ''
  cuda_roots = [
    run_command('sh', '-c', 'printf %s "$CUDA_HOME"', check: true).stdout(),
    nvcc.found() ? fs.parent(fs.parent(nvcc.full_path())) : '',
    '/usr/local/cuda',
  ]
endif
cuda_root = ''
foreach root : cuda_roots
  if cuda_root == '' and root != '' and fs.is_file(root / 'include/cuda_runtime_api.h')
    cuda_root = root
  endif
endforeach
have_cuda = get_option('cuda').require(
  cuda_root != '',
  error_message: 'no CUDA toolkit was found; set -Dtoolkit',
).allowed()

cuda_headers_dep = declare_dependency()
cudart_dep = declare_dependency()
if have_cuda
  cuda_libdir = cuda_root / (fs.is_dir(cuda_root / 'lib64') ? 'lib64' : 'lib')
  cuda_include_args = []
  foreach folder : ['include', 'include/cccl']
    if cuda_root / folder != '/usr/include' and fs.is_dir(cuda_root / folder)
      cuda_include_args += '-isystem' + cuda_root / folder
    endif
  endforeach
  cuda_headers_dep = declare_dependency(compile_args: cuda_include_args)
  cudart_dep = declare_dependency(
    dependencies: [cuda_headers_dep, cxx.find_library('cudart', dirs: cuda_libdir)],
  )
endif

# How a custom target compiles a .cu file: to machine code for each architecture,
# and to the last one's PTX for later GPUs.
nvcc_args = [
  '-std=c++17', '-O2', '-Xcompiler=-fPIC,-fvisibility=hidden',
  '--threads=0', '-Xfatbin=-compress-all',
  get_option('werror') ? ['-Werror=all-warnings', '-Wno-deprecated-gpu-targets'] : [],
  '-I' + meson.project_source_root() / 'allocator/include',
  '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@',
]
gpu_archs = get_option('gpu_archs')
if gpu_archs == ['all-major']
  nvcc_args += '-arch=all-major'
elif gpu_archs.contains('all-major')
  error('gpu_archs is either all-major or a list of numbers, not both')
elif gpu_archs.length() > 0
  foreach arch : gpu_archs
    nvcc_args += '-gencode=arch=compute_@0@,code=sm_@0@'.format(arch)
  endforeach
  nvcc_args += '-gencode=arch=compute_@0@,code=compute_@0@'.format(gpu_archs[-1])
endif

# Tests and benchmarks include each other's helpers from the top of the tree.
root_inc = include_directories('.')

subdir('allocator')
subdir('allocator/adapters')
subdir('tools/trace')
subdir('matrix')
subdir('tools/cli')
subdir('allocator/python')

catch2_dep = dependency(
  'catch2',
  'Catch2',
  required: get_option('tests').disable_auto_if(meson.is_subproject()),
)
benchmark_dep = dependency(
  'benchmark',
  required: get_option('benchmarks').disable_auto_if(meson.is_subproject()),
)
if have_cuda and (catch2_dep.found() or benchmark_dep.found())
  subdir('tools/standin')
  subdir('tools/probe')
endif
if trace_dep.found() and (catch2_dep.found() or benchmark_dep.found())
  subdir('bench/workloads')
  subdir('bench/footprint')
endif
if catch2_dep.found()
  subdir('test')
endif
if benchmark_dep.found()
  subdir('bench')
endif

summary({
  'CUDA toolkit': have_cuda ? cuda_root : 'none: simulated device only',
  'tests': catch2_dep.found(),
  'benchmarks': benchmark_dep.found(),
})
