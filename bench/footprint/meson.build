footprint_exe = executable(
  'footprint',
  'main.cc',
  'measure.cc',
  'table.cc',
  dependencies: workloads_dep,
)
