packer_sources = files(
  # The manager.
  # The planner, which knows nothing of devices.
  'first_fit.cc',
  'instance.cc',
  'layout.cc',
  'planner.cc',
  'schedule.cc',
  'skyline.cc',
  'tenants.cc',
  'virtual_buffer.cc',
  'virtual_manager.cc',
)
