#include "tools/cli/child.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <iostream>
#include <sstream>
#include <system_error>

#include "trace/text.h"

namespace cucache::cli {
namespace {

constexpr int kCannotExecute = 126;
constexpr int kNotFound = 127;
constexpr int kSignalBase = 128;

// Job control is left alone: the terminal stops and resumes both processes.
sigset_t SignalsToPassOn() {
  sigset_t signals;
  sigfillset(&signals);
  for (const int signal : {SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT}) {
    sigdelset(&signals, signal);
  }
  return signals;
}

// The terminal signals the whole process group. A program that gets Ctrl-C
// twice may skip its orderly shutdown.
bool AlreadyReached(pid_t child, const siginfo_t& signal) {
  if (signal.si_code == SI_USER) return signal.si_pid == child;
  return signal.si_code == SI_KERNEL &&
         (signal.si_signo == SIGINT || signal.si_signo == SIGQUIT ||
          signal.si_signo == SIGWINCH);
}

ChildOutcome PassSignalsUntilEnd(pid_t child, const sigset_t& signals) {
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    siginfo_t signal{};
    if (sigwaitinfo(&signals, &signal) > 0 && signal.si_signo != SIGCHLD &&
        !AlreadyReached(child, signal)) {
      kill(child, signal.si_signo);
    }
  }
  if (WIFEXITED(status)) return {.status = WEXITSTATUS(status)};
  return {.status = kSignalBase + WTERMSIG(status), .signal = WTERMSIG(status)};
}

void Demand(bool done, const char* action) {
  if (!done) throw std::system_error(errno, std::generic_category(), action);
}

}  // namespace

std::string FindProgram(const std::string& name) {
  if (name.find('/') != std::string::npos) return name;
  const char* path = std::getenv("PATH");
  std::istringstream folders(path != nullptr ? path : "/bin:/usr/bin");
  for (std::string folder; std::getline(folders, folder, ':');) {
    const std::filesystem::path file = std::filesystem::path(folder) / name;
    std::error_code error;
    if (is_regular_file(file, error) && access(file.c_str(), X_OK) == 0) {
      return file;
    }
  }
  return "";
}

ChildOutcome RunToEnd(const std::vector<std::string>& words) {
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (const std::string& word : words) {
    arguments.push_back(const_cast<char*>(word.c_str()));
  }
  arguments.push_back(nullptr);

  // It carries the reason if the exec fails, and is closed if it succeeds.
  int failure[2];
  Demand(pipe2(failure, O_CLOEXEC) == 0, "cannot make a pipe");
  const sigset_t signals = SignalsToPassOn();
  sigset_t inherited_mask;
  sigprocmask(SIG_BLOCK, &signals, &inherited_mask);
  // Were it ignored, the program's status would be thrown away.
  const sighandler_t inherited_on_child = std::signal(SIGCHLD, SIG_DFL);
  const pid_t parent = getpid();
  const pid_t child = fork();
  Demand(child >= 0, "cannot start a process");
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(kCannotExecute);
    std::signal(SIGCHLD, inherited_on_child);
    std::signal(SIGXFSZ, SIG_DFL);  // main ignores it.
    sigprocmask(SIG_SETMASK, &inherited_mask, nullptr);
    execvp(arguments[0], arguments.data());
    const int error = errno;
    [[maybe_unused]] const ssize_t written =
        write(failure[1], &error, sizeof(error));
    _exit(error == ENOENT ? kNotFound : kCannotExecute);
  }
  close(failure[1]);

  ChildOutcome outcome = PassSignalsUntilEnd(child, signals);
  int error = 0;
  outcome.started = read(failure[0], &error, sizeof(error)) <= 0;
  close(failure[0]);
  if (!outcome.started) {
    std::cerr << "cucache: cannot run " << trace::Quoted(words[0]) << ": "
              << std::strerror(error) << "\n";
  }
  return outcome;
}

int EndLike(const ChildOutcome& outcome) {
  if (outcome.signal != 0) {
    // A core dump of ours would replace the program's.
    const rlimit none{};
    setrlimit(RLIMIT_CORE, &none);
    prctl(PR_SET_DUMPABLE, 0);
    std::signal(outcome.signal, SIG_DFL);
    sigset_t fatal;
    sigemptyset(&fatal);
    sigaddset(&fatal, outcome.signal);
    sigprocmask(SIG_UNBLOCK, &fatal, nullptr);
    raise(outcome.signal);
  }
  return outcome.status;
}

}  // namespace cucache::cli
