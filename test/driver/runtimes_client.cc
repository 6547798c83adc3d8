// Starts the CUDA driver and prints what it can do. runtimes_test.sh builds it.
#include <iostream>

#include "driver/cuda/cuda_driver.h"

int main() {
  const auto driver = cucache::detail::MakeCudaDriver();
  int devices = 0;
  if (const auto status = driver->DeviceCount(&devices);
      status != cucache::Status::kSuccess) {
    std::cout << "loaded: " << driver->Describe(status) << "\n";
    return 0;
  }
  cucache::StreamHandle stream = nullptr;
  int device = -1;
  std::size_t granularity = 0;
  driver->CreateStream(devices - 1, &stream);
  driver->StreamDevice(stream, &device);
  driver->MappingGranularity(0, &granularity);
  std::cout << "loaded: stream on " << device << ", mappings of " << granularity
            << "\n";
}
