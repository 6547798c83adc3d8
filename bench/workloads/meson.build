workloads_lib = static_library(
  'workloads',
  'crew.cc',
  'forms.cc',
  'generated.cc',
  'workload.cc',
  include_directories: root_inc,
  dependencies: trace_dep,
)
workloads_dep = declare_dependency(
  link_with: workloads_lib,
  include_directories: root_inc,
  compile_args: '-DCUCACHE_TRACES="@0@"'.format(meson.project_source_root() / 'bench/traces'),
  dependencies: trace_dep,
)
