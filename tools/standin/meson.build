# A libcudart for machines with no GPU; standin.h says how to use it. It is
# never installed.
standin_exports = configure_file(
  input: 'exports.map.in',
  output: 'exports.map',
  configuration: {'major': cudart_major},
)
standin_dir = meson.current_build_dir()

# Apart, since they must not be compiled beside CUDA's headers.
peer_calls = static_library(
  'peer-calls',
  'framework_calls.cc',
  'peer_calls.cc',
  include_directories: public_inc,
  pic: true,
)

# It has its own copy of the simulator, which the version script hides.
standin_lib = shared_library(
  'cudart',
  'driver_api.cc',
  'ipc.cc',
  'launch_ex.cc',
  'memory.cc',
  'runtime.cc',
  'streams.cc',
  'user_objects.cc',
  objects: [batch_objects['base'], batch_objects['simulator']],
  link_whole: peer_calls,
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
