# Jobs whose kernels fill and check every block. Here they run over the stand-in,
# and from tools/gpu-check on a GPU.
verify_nvcc = [nvcc, nvcc_args, '-I' + meson.project_source_root()]
verify_options = ['optimization=1']
verify_dep = declare_dependency(
  link_with: static_library(
    'verify',
    'checker.cc',
    'client.cc',
    'job.cc',
    'random.cc',
    custom_target(input: 'kernel.cu', output: 'kernel.o', depfile: 'kernel.d', command: verify_nvcc),
    dependencies: standin_dep,
    override_options: verify_options,
  ),
  dependencies: [standin_dep, threads_dep],
)

verify_native = executable(
  'cucache-verify',
  'aliases.cc',
  'graphs.cc',
  'native.cc',
  dependencies: [verify_dep, cucache_dep],
  override_options: verify_options,
)
verify_thrust = executable(
  'cucache-verify-thrust',
  custom_target(input: 'thrust.cu', output: 'thrust.o', depfile: 'thrust.d', command: verify_nvcc),
  dependencies: [verify_dep, cucache_dep],
)
verify_wrapped = executable(
  'cucache-verify-wrapped',
  'unchanged.cc',
  dependencies: [verify_dep, cucache_wrap_dep],
  override_options: verify_options,
)
verify_plain = executable(
  'cucache-verify-plain',
  'unchanged.cc',
  dependencies: verify_dep,
  override_options: verify_options,
)

verify_jobs = {'thrust': [verify_thrust, 'streams']}
foreach job : ['streams', 'aliases', 'stitching', 'graphs', 'graph-scopes', 'graph-pools']
  verify_jobs += {job: [verify_native, job]}
endforeach
foreach mode : ['wait', 'deferred', 'async']
  verify_jobs += {'wrapper-' + mode: ['env', 'CUCACHE_FREE_MODE=' + mode, verify_wrapped, 'streams']}
  if have_command
    verify_jobs += {'run-' + mode: [cucache_exe, 'run', '--free-mode', mode, '--', verify_plain, 'streams']}
  endif
endforeach

verify_script = find_program('run.sh')
foreach name, command : verify_jobs
  test(
    'verify-' + name,
    verify_script,
    args: command,
    env: standin_env,
    depends: [standin_lib, cucache_preload_lib],
    suite: ['verify', 'gpu'],
    timeout: 300,
  )
endforeach
