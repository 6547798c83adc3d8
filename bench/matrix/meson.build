if not have_matrix
  subdir_done()
endif

benchmark(
  'matrix-lifetime',
  executable('matrix-lifetime', 'lifetime.cc', dependencies: cucache_matrix_dep),
  suite: 'matrix',
)
if have_cuda
  benchmark(
    'matrix-gpu',
    executable(
      'matrix-gpu',
      'gpu.cc',
      dependencies: [cucache_matrix_dep, standin_dep, cublas_dep],
    ),
    suite: ['matrix', 'gpu'],
    timeout: 300,
  )
endif
