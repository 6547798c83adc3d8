buffer_test_sources = files(
  'buffer_test.cc',
  'context_test.cc',
  'default_stream_test.cc',
  'mirrored_test.cc',
  'threads_test.cc',
)
buffer_test_deps = [cucache_dep, test_dep]
if have_cuda
  buffer_test_sources += files('gpu_test.cc')
  buffer_test_deps += standin_dep
endif
buffer_test = executable(
  'buffer-test',
  buffer_test_sources,
  dependencies: buffer_test_deps,
  override_options: test_options,
)
test('buffers', buffer_test, args: '~[gpu]~[threads]', suite: 'buffer', timeout: 300)
test('buffer-threads', buffer_test, args: '[threads]', suite: ['buffer', 'threads'], timeout: 300)

buffer_programs = find_program('programs_test.sh')
buffers_at_exit = executable(
  'buffers-at-exit',
  'at_exit.cc',
  dependencies: cucache_dep,
  override_options: test_options,
)
test(
  'buffers-at-exit-sim',
  buffer_programs,
  args: ['at-exit', buffers_at_exit],
  env: {'CUCACHE_BACKEND': 'sim'},
  suite: 'buffer',
  timeout: 300,
)
buffers_after_fork = executable(
  'buffers-after-fork',
  'after_fork.cc',
  include_directories: root_inc,
  dependencies: cucache_dep,
  override_options: test_options,
)
test(
  'buffers-after-fork',
  buffers_after_fork,
  env: {'CUCACHE_BACKEND': 'sim'},
  suite: 'buffer',
  timeout: 300,
)
if have_command
  test('devices-command', buffer_programs, args: ['devices', cucache_exe], suite: 'buffer', timeout: 300)
endif

if have_cuda
  buffer_cuda_env = environment(
    {'CUCACHE_BACKEND': 'cuda', 'CUCACHE_SIM_DEVICES': '2', 'CUCACHE_STANDIN_STRICT': '1'},
  )
  buffer_cuda_env.prepend('LD_LIBRARY_PATH', standin_dir)
  test(
    'buffers-cuda',
    buffer_test,
    args: '[gpu]',
    env: buffer_cuda_env,
    depends: standin_lib,
    suite: ['buffer', 'gpu'],
    timeout: 300,
  )
  test(
    'buffers-at-exit-cuda',
    buffer_programs,
    args: ['at-exit', buffers_at_exit],
    env: buffer_cuda_env,
    depends: standin_lib,
    suite: 'buffer',
    timeout: 300,
  )
endif
