if not (have_cuda and trace_dep.found())
  subdir_done()
endif

allocator_bench = executable(
  'allocator-bench',
  'contestants.cc',
  'device.cc',
  'irregular.cc',
  'live_blocks.cc',
  'main.cc',
  'memory.cc',
  'pass.cc',
  'rival.cc',
  'streams.cc',
  'traces.cc',
  dependencies: [benchmark_dep, cucache_dep, standin_dep, workloads_dep],
)

# Short, because on a GPU a contestant with no cache needs minutes for a trace.
benchmark(
  'allocator',
  allocator_bench,
  args: [
    '--max_ops=4000',
    '--benchmark_min_time=0.02',
    '--benchmark_filter=^(trace|pair|form|threads)/',
  ],
  env: standin_env,
  depends: standin_lib,
  suite: 'gpu',
  timeout: 300,
)

benchmark(
  'allocator-rival',
  allocator_bench,
  args: ['--rival'],
  env: standin_env,
  depends: standin_lib,
  suite: 'gpu',
  timeout: 300,
)

test(
  'race',
  find_program('python3'),
  args: [files('../race/race_test.py'), meson.project_build_root()],
  depends: [allocator_bench, standin_lib],
  suite: 'tools',
  timeout: 300,
)
