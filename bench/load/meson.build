if trace_dep.found()
  benchmark(
    'load',
    executable('load_bench', 'load_bench.cc', dependencies: [trace_dep, benchmark_dep]),
    timeout: 300,
  )
endif
