// cucache-probe, which tools/gpu-check runs on a GPU and on the stand-in.
#include "tools/probe/probe.h"
#include "tools/standin/standin.h"

namespace {

int NameDevice() {
  cudaDeviceProp properties{};
  const cudaError_t error = cudaGetDeviceProperties(&properties, 0);
  if (error != cudaSuccess) {
    std::cout << cudaGetErrorString(error) << " (CUDA error " << error << ")\n";
    return 1;
  }
  int count = 0;
  int driver = 0;
  int runtime = 0;
  cudaGetDeviceCount(&count);
  cudaDriverGetVersion(&driver);
  cudaRuntimeGetVersion(&runtime);
  std::cout << count << " x " << properties.name << ", compute capability "
            << properties.major << "." << properties.minor << ", "
            << (properties.totalGlobalMem >> 20) << " MiB, driver API "
            << driver << ", runtime " << runtime
            << (standin::Present() ? ", stand-in\n" : "\n");
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  const std::string flag = argc == 2 ? argv[1] : "";
  if (flag == "--device") return NameDevice();
  if (flag == "--prices") {
    probe::MeasurePrices();
  } else if (argc == 1) {
    probe::AskAboutStreams();
    probe::AskAboutCapture();
    probe::AskAboutUserObjects();
    probe::AskAboutMemory();
    probe::AskAboutContexts();
  } else {
    std::cerr << "usage: cucache-probe [--device | --prices]\n";
    return 2;
  }
}
