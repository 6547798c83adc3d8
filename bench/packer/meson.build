if have_command
  executable(
    'pack-bench',
    'pack_bench.cc',
    pack_table_source,
    include_directories: root_inc,
    dependencies: trace_dep,
  )
endif
