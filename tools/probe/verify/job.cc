#include "tools/probe/verify/job.h"

#include <iostream>

namespace verify {

int RunJob(int argc, char** argv, const std::map<std::string, Job>& jobs) {
  const std::map<std::string, Fault> faults = {{"", Fault::kNone},
                                               {"ordering", Fault::kOrdering},
                                               {"overlap", Fault::kOverlap}};
  const auto job = jobs.find(argc > 1 ? argv[1] : "");
  const auto fault = faults.find(argc > 2 ? argv[2] : "");
  if (job == jobs.end() || fault == faults.end() || argc > 3) {
    std::cerr << "usage: " << argv[0]
              << " JOB [ordering|overlap]\nThe last word plants a fault. Jobs:";
    for (const auto& [name, run] : jobs) std::cerr << " " << name;
    std::cerr << "\n";
    return 2;
  }
  try {
    Checker checker;
    job->second(checker, fault->second);
    return 0;
  } catch (const Corruption& error) {
    std::cout << "CORRUPT " << error.what() << "\n";
    return 3;
  } catch (const std::exception& error) {
    std::cout << "ERROR " << error.what() << "\n";
    return 1;
  }
}

}  // namespace verify
