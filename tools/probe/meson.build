# Asks CUDA what the simulator only assumes. tools/gpu-check runs it.
probe_exe = executable(
  'cucache-probe',
  'probe.cc',
  dependencies: [standin_dep, threads_dep],
  override_options: ['optimization=1'],
)
