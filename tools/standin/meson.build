# A libcudart for machines with no GPU; standin.h says how to use it. It is
# never installed.
standin_exports = configure_file(
  input: 'exports.map.in',
  output: 'exports.map',
  configuration: {'major': cudart_major},
)
standin_dir = meson.current_build_dir()

other_calls = static_library(
  'other-calls',  # Apart, since its weak definitions cannot share a batch with the true ones.
  custom_target(
    'other-calls.cc',
    input: 'other_calls.py',
    output: 'other_calls.cc',
    command: [find_program('python3'), '@INPUT@', '@OUTPUT@', cxx.cmd_array(), '-I' + cuda_root / 'include'],
  ),
  include_directories: root_inc,
  dependencies: cuda_headers_dep,
  pic: true,
)

# It has its own copy of the simulator, which the version script hides.
standin_lib = shared_library(
  'cudart',
  'arrays.cc',
  'devices.cc',
  'driver_api.cc',
  'graph_nodes.cc',
  'graphs.cc',
  'host_memory.cc',
  'ipc.cc',
  'kernels.cc',
  'memory.cc',
  'pools.cc',
  'runtime.cc',
  'streams.cc',
  'user_objects.cc',
  objects: [batch_objects['base'], batch_objects['simulator']],
  link_whole: other_calls,
  include_directories: [root_inc, public_inc, internal_inc],
  cpp_args: ['-fno-semantic-interposition'],
  dependencies: [cuda_headers_dep, threads_dep, dl_dep],
  link_args: [
    '-Wl,--version-script=' + standin_dir / 'exports.map',
    '-Wl,-Bsymbolic-functions',
    '-Wl,-z,nodelete',
  ],
  link_depends: standin_exports,
  soversion: cudart_major,
)

standin_dep = declare_dependency(
  include_directories: [root_inc, public_inc],
  dependencies: [cudart_dep, dl_dep],
  # UBSan would not take the stand-in's Simulator for the one in libcucache.
  compile_args: get_option('b_sanitize').contains('undefined') ? ['-fno-sanitize=vptr'] : [],
  # LD_LIBRARY_PATH comes before a RUNPATH, but after an RPATH.
  link_args: '-Wl,--enable-new-dtags',
)

standin_env = environment()
standin_env.prepend('LD_LIBRARY_PATH', standin_dir)

subdir('frameworks')
