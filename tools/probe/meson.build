# What tools/gpu-check runs besides the project's tests. No sanitized build uses it.
if get_option('b_sanitize') != 'none'
  subdir_done()
endif

# Asks CUDA what the simulator only assumes, and times its calls.
probe_exe = executable(
  'cucache-probe',
  'capture.cc',
  'contexts.cc',
  'main.cc',
  'memory.cc',
  'prices.cc',
  'probe.cc',
  'streams.cc',
  'user_objects.cc',
  dependencies: [standin_dep, threads_dep],
  override_options: ['optimization=1'],
)
shared_module('no-blas', 'no_blas.cc')

foreach framework : ['torch', 'cupy', 'distributed']
  benchmark(framework, find_program('frameworks.py'), args: framework, suite: 'gpu', timeout: 600)
endforeach

if nvcc.found()
  subdir('verify')
endif
