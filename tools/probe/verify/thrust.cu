// Thrust's two kinds of memory under the random test, and then its algorithms.
#include <thrust/device_vector.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/reduce.h>
#include <thrust/scan.h>

#include <future>
#include <iostream>
#include <vector>

#include "cucache/thrust.h"
#include "tools/probe/verify/job.h"

namespace verify {

struct ScratchClient final : Client {
  void CloseStream(cudaStream_t stream) override {
    cucache::ForgetStream(stream);
    Client::CloseStream(stream);
  }
  void* Malloc(std::size_t bytes, cudaStream_t stream) override {
    return cucache::ThrustScratch(stream).allocate(bytes);
  }
  void Free(void* pointer, cudaStream_t stream) override {
    cucache::ThrustScratch(stream).deallocate(static_cast<char*>(pointer), 0);
  }
  void RecordStream(void* pointer, cudaStream_t stream) override {
    cucache::RecordStream(pointer, stream);
  }
};

struct VectorClient final : Client {
  void* Malloc(std::size_t bytes, cudaStream_t) override {
    return cucache::ThrustAllocator<char>().allocate(bytes).get();
  }
  void Free(void* pointer, cudaStream_t) override {
    cucache::ThrustAllocator<char>().deallocate(
        thrust::device_ptr<char>(static_cast<char*>(pointer)), 0);
  }
};

// Adds up the first n triangular numbers, for n from `first` up.
void SumTriangles(long long first) {
  cudaStream_t stream = NewStream();
  for (long long n = first; n < 1'000'000; n += Rehearsing() ? 500'000 : 9973) {
    thrust::device_vector<long long, cucache::ThrustAllocator<long long>> x(n);
    Must(cudaStreamSynchronize(nullptr), "wait for the vector's fill");
    const thrust::counting_iterator<long long> one(1);
    const auto policy = cucache::ThrustPolicy(stream);
    thrust::inclusive_scan(policy, one, one + n, x.begin());
    const long long sum = thrust::reduce(policy, x.begin(), x.end());
    if (!Rehearsing() && sum != n * (n + 1) * (n + 2) / 6) {
      throw Corruption("Thrust gave a wrong sum for " + std::to_string(n));
    }
  }
}

void VerifyThrust(Checker& checker, Fault fault) {
  ScratchClient scratch;
  RunRandomTest(scratch, checker, fault);
  checker.Finish("ThrustScratch");
  VectorClient vectors;
  RunRandomTest(vectors, checker, fault);
  checker.Finish("ThrustAllocator");

  std::vector<std::future<void>> threads;
  for (long long first : {1, 1000, 30'000, 200'000}) {
    threads.push_back(std::async(std::launch::async, SumTriangles, first));
  }
  for (std::future<void>& thread : threads) thread.get();
  std::cout << "scans and reductions: "
            << (Rehearsing() ? "launched, but the stand-in cannot run them\n"
                             : "every sum is right\n");
}

}  // namespace verify

int main(int argc, char** argv) {
  return verify::RunJob(argc, argv, {{"streams", verify::VerifyThrust}});
}
