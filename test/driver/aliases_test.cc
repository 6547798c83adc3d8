// The simulator's model of a physical handle that is mapped more than once.
#include <sys/wait.h>
#include <unistd.h>

#include <vector>

#include "cucache/simulator.h"
#include "test/driver/common.h"

namespace cucache {
namespace {

// Three handles in a row at `home`, and a view of the third and the first.
struct Aliased {
  using Kinds = std::vector<Simulator::Violation::Kind>;
  using enum Simulator::Violation::Kind;

  Aliased() {
    for (int i = 0; i < 3; ++i) {
      OK(sim.CreatePhysical(0, kPage, &handles[i]));
      OK(sim.Map(0, home + i * kPage, kPage, handles[i]));
    }
    OK(sim.GrantAccess(0, home, 3 * kPage));
    MapView(view, {2, 0});
  }
  ~Aliased() { CHECK(sim.DescribeViolations().empty()); }

  char* Reserve(std::size_t bytes) {
    void* range = nullptr;
    OK(sim.ReserveAddresses(0, bytes, &range));
    return static_cast<char*>(range);
  }
  void MapView(char* at, const std::vector<int>& chunks) {
    for (std::size_t i = 0; i < chunks.size(); ++i) {
      OK(sim.Map(0, at + i * kPage, kPage, handles[chunks[i]]));
    }
    OK(sim.GrantAccess(0, at, chunks.size() * kPage));
  }
  void Write(StreamHandle stream, char* at, std::size_t bytes = 256) {
    OK(sim.Launch(0, stream, {Simulator::Writes(at, bytes)}));
  }
  // What was found since the last look.
  Kinds Found() {
    Kinds kinds;
    for (const auto& found : sim.Violations()) kinds.push_back(found.kind);
    sim.ClearViolations();
    return kinds;
  }

  Simulator sim;
  char* home = Reserve(3 * kPage);
  char* view = Reserve(64 * kPage) + 8 * kPage;
  PhysicalHandle handles[3] = {};
  StreamHandle a = NewStream(sim);
  StreamHandle b = NewStream(sim);
};

TEST_CASE_METHOD(Aliased, "bytes follow their handle", "[simulator]") {
  OK(sim.Fill(0, view + kPage - 1, 7, 2, a));
  OK(sim.SynchronizeStream(0, a));
  CHECK(home[3 * kPage - 1] == 7);
  CHECK(home[0] == 7);
  CHECK(home[1] == '\xFF');
  CHECK(home[kPage] == '\xFF');

  OK(sim.Unmap(0, view, 2 * kPage));
  OK(sim.Unmap(0, home, 3 * kPage));
  MapView(view, {0});
  CHECK(view[0] == 7);
}

TEST_CASE_METHOD(Aliased, "a new handle has none of an old one's bytes",
                 "[simulator]") {
  home[2 * kPage - 1] = 7;
  OK(sim.Unmap(0, home + kPage, kPage));
  OK(sim.ReleasePhysical(0, handles[1]));
  OK(sim.CreatePhysical(0, kPage, &handles[1]));
  MapView(home + kPage, {1});
  CHECK(home[2 * kPage - 1] != 7);
}

TEST_CASE_METHOD(Aliased, "races are found through any address",
                 "[simulator]") {
  Write(a, view + kPage - 256, 512);
  SECTION("on either side of a seam") {
    Write(b, home);
    CHECK(Found() == Kinds{kRace});
    OK(sim.Launch(0, b, {Simulator::Reads(home + 3 * kPage - 1, 1)}));
    CHECK(Found() == Kinds{kRace});
  }
  SECTION("once, if the address is the same") {
    Write(b, view + kPage);
    CHECK(Found() == Kinds{kRace});
  }
  SECTION("for the host") {
    sim.HostAccess(Simulator::Reads(home, 1));
    CHECK(Found() == Kinds{kRace});
  }
  SECTION("in a graph") {
    Simulator::GraphHandle graph = 0;
    OK(sim.BeginCapture(0, b));
    Write(b, home);
    OK(sim.EndCapture(0, b, &graph));
    OK(sim.LaunchGraph(0, b, graph));
    CHECK(Found() == Kinds{kRace});
  }
  SECTION("but not between neighbours") {
    Write(b, home + 256, 3 * kPage - 512);
    CHECK(Found().empty());
  }
  SECTION("nor in order") {
    Write(a, home, 3 * kPage);
    EventHandle event = NewEvent(sim);
    OK(sim.RecordEvent(0, event, a));
    OK(sim.WaitEvent(0, b, event));
    Write(b, view, 2 * kPage);
    CHECK(Found().empty());
  }
}

TEST_CASE_METHOD(Aliased, "one piece of work may not write through an alias",
                 "[simulator]") {
  OK(sim.Copy(0, home, view + kPage, 256, a));
  CHECK(Found() == Kinds{kRace});
  OK(sim.Launch(
      0, a, {Simulator::Reads(home, 8), Simulator::Reads(view + kPage, 8)}));
  OK(sim.Launch(0, a, {Simulator::Reads(view, 8), Simulator::Writes(view, 8)}));
  CHECK(Found().empty());

  char* ring = view + 2 * kPage;
  MapView(ring, {1, 1});
  Write(a, ring + 256, kPage);
  CHECK(Found().empty());
  Write(a, ring + 256, kPage + 1);
  CHECK(Found() == Kinds{kRace});
}

TEST_CASE_METHOD(Aliased, "an alias may go while another is in use",
                 "[simulator]") {
  SECTION("if its own work has finished") {
    Write(a, home, 3 * kPage);
    OK(sim.Unmap(0, view, 2 * kPage));
    CHECK(Found().empty());
    MapView(view, {1});
    Write(b, view);
    CHECK(Found() == Kinds{kRace});
  }
  SECTION("and not if later work has only overwritten it") {
    Write(a, view);
    Write(a, home, 3 * kPage);
    OK(sim.Unmap(0, view, 2 * kPage));
    CHECK(Found() == Kinds{kUseAfterRelease});
  }
}

TEST_CASE_METHOD(Aliased, "each alias needs its own grant", "[simulator]") {
  OK(sim.Map(0, view + 2 * kPage, kPage, handles[1]));
  CHECK(sim.Fill(0, view + 2 * kPage, 0, 1, a) == Status::kInvalidValue);
  CHECK(Found() == Kinds{kNoAccess});
}

TEST_CASE_METHOD(Aliased, "memory goes back with its last alias",
                 "[simulator]") {
  CHECK(sim.HeldBytes() == 3 * kPage);
  view[0] = 7;
  OK(sim.Unmap(0, home, 3 * kPage));
  OK(sim.ReleasePhysical(0, handles[1]));
  OK(sim.ReleasePhysical(0, handles[2]));
  CHECK(sim.HeldBytes() == 2 * kPage);
  CHECK(view[0] == 7);
  OK(sim.Unmap(0, view, 2 * kPage));
  CHECK(sim.HeldBytes() == kPage);
  OK(sim.ReleasePhysical(0, handles[0]));
  CHECK(sim.HeldBytes() == 0);
}

TEST_CASE_METHOD(Aliased, "a forked child's releases spare its parent's bytes",
                 "[simulator]") {
  home[kPage] = 7;
  const pid_t child = fork();
  if (child == 0) {
    sim.Unmap(0, home, 3 * kPage);
    _exit(static_cast<int>(sim.ReleasePhysical(0, handles[1])));
  }
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(status == 0);
  CHECK(home[kPage] == 7);
}

}  // namespace
}  // namespace cucache
