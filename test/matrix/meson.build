if not have_matrix
  subdir_done()
endif

# The same objects run on the host, on the emulated grid and on a GPU.
matrix_cases = static_library(
  'matrix-cases',
  'classes_test.cc',
  'operand.cc',
  'operations_test.cc',
  include_directories: [public_inc, matrix_public_inc],
  dependencies: [test_dep, dl_dep],
  override_options: test_options,
)
on_host = {'CUCACHE_BACKEND': 'sim'}
example_test = find_program('example_test.sh')

matrix_test = executable(
  'matrix-test',
  link_whole: matrix_cases,
  dependencies: [test_dep, cucache_matrix_dep],
)
test('matrix-host', matrix_test, env: on_host, suite: 'matrix', timeout: 300)
test(
  'matrix-files',
  executable(
    'matrix-files-test',
    'files_test.cc',
    dependencies: [test_dep, cucache_matrix_dep],
    override_options: test_options,
  ),
  env: on_host,
  suite: 'matrix',
  timeout: 300,
)
test('matrix-example', example_test, args: [matrix_example, 'no'], suite: 'matrix', timeout: 300)

if not have_cuda
  subdir_done()
endif

# Skipped where there is no GPU.
test('matrix-gpu', matrix_test, suite: ['matrix', 'gpu'], timeout: 300)

matrix_standin_env = environment({'CUCACHE_SIM_DEVICES': '2', 'CUCACHE_STANDIN_STRICT': '1'})
matrix_standin_env.prepend('LD_LIBRARY_PATH', standin_dir)

# The library's GPU path, with stand-ins for the grid and for cuBLAS.
emulated_matrix_dep = declare_dependency(
  link_whole: static_library(
    'matrix-emulation',
    'cublas_standin.cc',
    'emulated_grid.cc',
    include_directories: [matrix_public_inc, matrix_internal_inc],
    dependencies: standin_dep,
    override_options: ['optimization=1'],
  ),
  link_with: cucache_matrix_objects,
  include_directories: matrix_public_inc,
  dependencies: [cucache_dep, standin_dep, openblas_dep],
)
matrix_emulated_test = executable(
  'matrix-emulated-test',
  'streams_test.cc',
  link_whole: matrix_cases,
  dependencies: [test_dep, emulated_matrix_dep],
  override_options: test_options,
)
foreach name, tags : {'emulated': '~[threads]~[reset]', 'threads': '[threads]', 'reset': '[reset]'}
  test(
    'matrix-' + name,
    matrix_emulated_test,
    args: tags,
    env: matrix_standin_env,
    depends: standin_lib,
    suite: name == 'threads' ? ['matrix', 'threads'] : 'matrix',
    timeout: 300,
  )
endforeach

test(
  'matrix-launch',
  executable(
    'matrix-launch-check',
    'launch_check.cc',
    include_directories: matrix_internal_inc,
    dependencies: [cucache_matrix_dep, standin_dep],
    override_options: test_options,
  ),
  env: matrix_standin_env,
  depends: standin_lib,
  suite: 'matrix',
  timeout: 300,
)
