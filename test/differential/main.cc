// Usage: PROGRAM WAY FIRST_SEED LAST_SEED
//
// Prints a line for each seed. Each runs in a process of its own, so that it
// starts from nothing and a crash names its seed.
#include <sys/wait.h>
#include <unistd.h>

#include <iostream>

#include "test/differential/program.h"

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  for (auto seed = std::stoull(argv[2]); seed <= std::stoull(argv[3]); ++seed) {
    std::cout << "seed " << seed << ": " << std::flush;
    if (fork() == 0) {
      const auto way = differential::MakeWay(argv[1]);
      if (way == nullptr) _exit(2);
      std::cout << differential::RunProgram(*way, seed) << std::flush;
      _exit(0);
    }
    int status = 0;
    wait(&status);
    if (status != 0) std::cout << " died with status " << status;
    std::cout << '\n';
  }
}
