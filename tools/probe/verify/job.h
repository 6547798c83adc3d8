// What the verifying programs share: their command line, and the random test.
#pragma once

#include <map>
#include <string>

#include "tools/probe/verify/client.h"

namespace verify {

using Job = void (*)(Checker& checker, Fault fault);

// For `PROGRAM JOB [ordering|overlap]`. The exit status is 0 if every block
// kept its contents, 3 if one did not, 2 for bad usage and 1 for any other
// failure.
int RunJob(int argc, char** argv, const std::map<std::string, Job>& jobs);

// Threads take, fill, check, share, hand over and free blocks at random, each
// on several streams. Threads end and streams are destroyed with work
// unfinished.
void RunRandomTest(Client& client, Checker& checker, Fault fault);

}  // namespace verify
