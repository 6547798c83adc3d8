cucache_sources += files(
  # The planner, which knows nothing of devices.
  'instance.cc',
  'first_fit.cc',
  'planner.cc',
)
