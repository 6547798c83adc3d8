// Memory that is mapped at two addresses, as stitching maps it. Neighbouring
// pieces are in use at once, on different streams and through both addresses.
#include <array>
#include <iostream>
#include <random>

#include "cucache/driver.h"
#include "tools/probe/verify/native.h"

namespace verify {
namespace {

constexpr std::size_t kAliasStreams = 4;

int AliasRounds() { return Rehearsing() ? 4 : 200; }

// Chunks that are mapped in order in one range, and backwards in another. They
// last until the process ends.
class AliasedChunks {
 public:
  static constexpr std::size_t kChunks = 3;

  AliasedChunks(cucache::Driver& driver, std::size_t chunk_bytes)
      : chunk_bytes_(chunk_bytes) {
    const std::size_t total = kChunks * chunk_bytes;
    for (void*& range : ranges_) {
      driver.Check(driver.ReserveAddresses(0, total, &range), "reserve");
    }
    for (std::size_t chunk = 0; chunk < kChunks; ++chunk) {
      cucache::PhysicalHandle handle = 0;
      driver.Check(driver.CreatePhysical(0, chunk_bytes, &handle), "create");
      for (const bool backwards : {false, true}) {
        driver.Check(driver.Map(0, At(backwards, chunk), chunk_bytes, handle),
                     "map");
      }
    }
    for (void* range : ranges_) {
      driver.Check(driver.GrantAccess(0, range, total), "grant access");
    }
  }

  char* At(bool backwards, std::size_t chunk) const {
    return backwards ? static_cast<char*>(ranges_[1]) +
                           (kChunks - 1 - chunk) * chunk_bytes_
                     : static_cast<char*>(ranges_[0]) + chunk * chunk_bytes_;
  }

 private:
  const std::size_t chunk_bytes_;
  std::array<void*, 2> ranges_{};
};

struct Piece {
  std::size_t chunk, offset, bytes;
  Block block = {};  // At the address that it was not filled through.
};

// The least pieces are the least blocks, and share a page with many others.
std::vector<Piece> CutIntoPieces(std::size_t chunk_bytes, Fault fault) {
  const std::size_t overrun = fault == Fault::kOverlap ? 256 : 0;
  std::vector<Piece> pieces;
  for (std::size_t chunk = 0; chunk < AliasedChunks::kChunks; ++chunk) {
    std::size_t offset = 0;
    for (const std::size_t bytes : {256, 256, 256, 4096, 256, 65536, 256}) {
      pieces.push_back({chunk, offset, bytes + overrun});
      offset += bytes;
    }
    pieces.push_back({chunk, offset, chunk_bytes - offset});
  }
  return pieces;
}

}  // namespace

void VerifyAliases(Checker& checker, Fault fault) {
  cucache::Driver& driver = *cucache::GetDriver(cucache::Backend::kCuda);
  std::size_t chunk_bytes = 0;
  driver.Check(driver.MappingGranularity(0, &chunk_bytes), "map memory");
  const AliasedChunks chunks(driver, chunk_bytes);
  std::vector<Piece> pieces = CutIntoPieces(chunk_bytes, fault);
  std::array<cudaStream_t, kAliasStreams> streams{};
  for (cudaStream_t& stream : streams) stream = NewStream();

  // A piece is checked on the next stream, which then fills it again.
  std::mt19937 random(1);
  for (int round = 0; round < AliasRounds(); ++round) {
    const auto stream = [&](std::size_t i) {
      return streams[(i + round) % kAliasStreams];
    };
    for (std::size_t i = 0; i < pieces.size(); ++i) {
      Piece& piece = pieces[i];
      const bool backwards = random() % 2 == 0;
      piece.block = checker.Fill(
          chunks.At(backwards, piece.chunk) + piece.offset, piece.bytes,
          stream(i), random() % 2 == 0 ? Pace::kLate : Pace::kPrompt);
      piece.block.pointer = chunks.At(!backwards, piece.chunk) + piece.offset;
    }
    for (std::size_t i = 0; i < kAliasStreams; ++i) {
      if (fault != Fault::kOrdering) Follow(stream(i + 1), stream(i));
    }
    for (std::size_t i = 0; i < pieces.size(); ++i) {
      checker.Check(pieces[i].block, stream(i + 1));
    }
    Must(cudaStreamSynchronize(stream(0)), "wait for a stream");
  }
  checker.Finish("aliases");
}

// Every other block is freed, and then larger ones are wanted. `mapped` serves
// those from views over the holes, whose edges it shares with live blocks.
void VerifyStitching(Checker& checker, Fault fault) {
  NativeClient client({Form::kStream});
  FaultyClient tested(client, fault);
  std::array<cudaStream_t, kAliasStreams> streams{};
  for (cudaStream_t& stream : streams) stream = tested.OpenStream();
  std::vector<std::pair<Block, cudaStream_t>> live;
  const auto take = [&](std::size_t bytes, std::size_t turn) {
    cudaStream_t stream = streams[turn % kAliasStreams];
    live.emplace_back(checker.Fill(tested.Malloc(bytes, stream), bytes, stream),
                      stream);
  };
  const auto free = [&](std::size_t i) {
    checker.Check(live[i].first, live[i].second, Pace::kLate);
    tested.Free(live[i].first.pointer, live[i].second);
    live.erase(live.begin() + static_cast<std::ptrdiff_t>(i));
  };

  constexpr std::size_t kHoles = 8;
  for (std::size_t i = 0; i < 2 * kHoles; ++i) take(7 * kMiB + 256, i / 2);
  for (std::size_t i = 0; i < kHoles; ++i) free(i);
  int views = 0;
  for (int round = 0; round < AliasRounds(); ++round) {
    for (std::size_t i = 0; i < 3; ++i) take((10 + i) * kMiB, round + i);
    for (const cucache::BlockInfo& block : client.allocator().LiveBlocks()) {
      views += block.stitched ? 1 : 0;
    }
    for (auto& [block, stream] : live) {
      checker.Check(block, stream);
      block = checker.Fill(block.pointer, block.bytes, stream);
    }
    Must(cudaStreamSynchronize(live.back().second), "wait for a stream");
    while (live.size() > kHoles) free(kHoles);
  }
  while (!live.empty()) free(0);
  for (cudaStream_t stream : streams) tested.CloseStream(stream);
  client.Finish(checker, std::to_string(views) + " stitched blocks");
  if (views == 0 && client.allocator().options().stitch &&
      client.allocator().GetStats().source == cucache::Source::kMapped) {
    throw std::runtime_error("no block was stitched, so no view was checked");
  }
}

}  // namespace verify
