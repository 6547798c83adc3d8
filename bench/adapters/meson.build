# The first CUDA 12 toolkits have no cuda::mr.
if not (have_cuda and cxx.has_header('cuda/memory_resource', dependencies: cuda_headers_dep))
  subdir_done()
endif

adapters_bench = executable(
  'adapters-bench',
  'overhead.cc',
  include_directories: '../../tools/standin/kaldi',
  cpp_args: '-DHAVE_CUDA=1',
  dependencies: [benchmark_dep, cucache_wrap_dep, standin_dep],
)

adapters_bench_env = environment({'CUCACHE_STANDIN_TIMING': '1'})
adapters_bench_env.prepend('LD_LIBRARY_PATH', standin_dir)
benchmark(
  'adapters',
  adapters_bench,
  env: adapters_bench_env,
  depends: standin_lib,
  timeout: 300,
)
