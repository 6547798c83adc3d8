packer_sources = files(
  # The planner, which knows nothing of devices.
  'instance.cc',
  'first_fit.cc',
  'skyline.cc',
  'schedule.cc',
  'planner.cc',
  # The manager.
  'estate.cc',
  'layout.cc',
  'virtual_buffer.cc',
  'virtual_manager.cc',
)
