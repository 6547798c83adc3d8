# The stand-in libcudart takes its own copy of these.
simulator_sources = files(
  'driver.cc',
  'sim/address_space.cc',
  'sim/calls.cc',
  'sim/capture.cc',
  'sim/environment.cc',
  'sim/graph.cc',
  'sim/ledger.cc',
  'sim/memory.cc',
  'sim/physical_store.cc',
  'sim/prices.cc',
  'sim/race_detector.cc',
  'sim/simulator.cc',
  'sim/simulator_memory.cc',
  'sim/simulator_work.cc',
  'sim/streams.cc',
  'sim/streams_capture.cc',
  'sim/use_history.cc',
  'sim/virtual_memory.cc',
  'sim/work.cc',
)
cuda_sources = files('backends.cc', 'toolkit.cc')
if have_cuda
  cuda_sources += files(
    'cuda/annotations.cc',
    'cuda/capture.cc',
    'cuda/cuda_driver.cc',
    'cuda/entry_points.cc',
    'cuda/mapping_demands.cc',
    'cuda/runtime.cc',
  )
endif
