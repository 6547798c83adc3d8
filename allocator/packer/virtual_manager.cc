#include "cucache/virtual_manager.h"

#include <algorithm>
#include <bit>
#include <ostream>
#include <set>
#include <string>

#include "packer/instance.h"
#include "packer/layout.h"
#include "packer/tenants.h"

namespace cucache {
namespace {

using detail::Home;
using detail::ManagerState;
using detail::PackedLayout;
using detail::PlanLayout;
using detail::RealBlocks;
using detail::Tenant;
using detail::Tenants;

constexpr std::size_t kMaxAlignment = std::size_t{1} << 30;

std::shared_ptr<ManagerState> NewManagerState(CuMemoryAllocator& allocator,
                                              StreamRef stream,
                                              PackStrategy strategy) {
  if (stream.any_stream()) {
    throw InvalidArgument(
        "a virtual manager serves one stream, and Synchronous() names none");
  }
  return std::make_shared<ManagerState>(
      ManagerState{allocator, stream.Or(StreamRef::ThreadDefault()),
                   allocator.DeviceOf(stream), strategy});
}

void CheckDependency(const Tenant* tenant, const ManagerState& manager) {
  if (tenant == nullptr || !tenant->alive()) {
    throw InvalidArgument(
        "a dependency is dead: its virtual buffer was dropped, moved from or "
        "never allocated");
  }
  if (tenant->manager->device != manager.device) {
    throw InvalidArgument(
        "a dependency belongs to another manager, on device " +
        std::to_string(tenant->manager->device) + "; this one serves device " +
        std::to_string(manager.device));
  }
  if (tenant->manager.get() != &manager) {
    throw InvalidArgument("a dependency belongs to another manager");
  }
}

bool Covers(const Tenant& tenant, const void* pointer) {
  const auto& [block, offset] = tenant.home;
  const auto address = reinterpret_cast<std::uintptr_t>(pointer);
  return block && address - (block->address() + offset) < tenant.bytes;
}

std::size_t RealBytes(const ManagerState& manager) {
  std::size_t bytes = 0;
  for (const auto& block : manager.Blocks()) bytes += block->size();
  return bytes;
}

// Moves the tenants only if that leaves a block empty.
void SqueezeInPlace(const ManagerState& manager, const Tenants& tenants,
                    const PlanProblem& problem) {
  const RealBlocks blocks = manager.Blocks();
  if (blocks.size() < 2) return;
  const std::vector<Home> homes = Squeeze(problem, blocks);
  std::set<const detail::RealBlock*> used;
  for (const Home& home : homes) used.insert(home.block.get());
  if (used.size() == blocks.size()) return;
  for (std::size_t i = 0; i < homes.size(); ++i) tenants[i]->MoveTo(homes[i]);
}

// Blocks for the layout: those held that are just right, and else new ones.
// Empty if there is no room. Packing is not worth a spill, so it asks first.
RealBlocks GatherBlocks(ManagerState& manager, const PackedLayout& layout) {
  RealBlocks held = manager.Blocks();
  RealBlocks blocks;
  for (const PackedLayout::Block& wanted : layout.blocks) {
    const auto same = std::ranges::find_if(held, [&](const auto& block) {
      return block && block->size() == wanted.bytes &&
             block->address() % wanted.alignment == 0;
    });
    if (same != held.end()) {
      blocks.push_back(std::move(*same));
      continue;
    }
    if (!manager.allocator.CanAllocate(wanted.bytes, manager.device)) return {};
    try {
      blocks.push_back(manager.NewBlock(wanted.bytes, wanted.alignment));
    } catch (const OutOfMemory&) {
      return {};
    }
  }
  return blocks;
}

void MoveIn(const Tenants& tenants, const PackedLayout& layout,
            const RealBlocks& blocks) noexcept {
  for (std::size_t i = 0; i < tenants.size(); ++i) {
    const auto [block, offset] = layout.places[i];
    tenants[i]->MoveTo({blocks[block], offset});
  }
}

void Count(std::size_t bytes, VirtualStats::Sizes& sizes) {
  if (__builtin_add_overflow(sizes.total_bytes, bytes, &sizes.total_bytes)) {
    throw SizeOverflow("the sum of the virtual buffers' sizes overflows");
  }
  ++sizes.count;
  ++sizes.histogram[bytes];
}

// Sizes that print alike share a line.
void Print(const char* what, const VirtualStats::Sizes& sizes,
           std::ostream& out) {
  out << what << ": " << std::to_string(sizes.count) << ", "
      << FormatBytes(sizes.total_bytes) << " in all\n";
  for (auto row = sizes.histogram.rbegin(); row != sizes.histogram.rend();) {
    const std::string size = FormatBytes(row->first);
    std::size_t count = 0;
    for (; row != sizes.histogram.rend() && FormatBytes(row->first) == size;
         ++row) {
      count += row->second;
    }
    out << "  " << std::to_string(count) << " x " << size << '\n';
  }
}

}  // namespace

VirtualManager::VirtualManager(CuMemoryAllocator& allocator, StreamRef stream,
                               PackStrategy strategy)
    : state_(NewManagerState(allocator, stream, strategy)) {}
VirtualManager::VirtualManager(StreamRef stream, PackStrategy strategy)
    : VirtualManager(DefaultAllocator(), stream, strategy) {}
VirtualManager::VirtualManager(PackStrategy strategy)
    : VirtualManager(StreamRef(), strategy) {}
VirtualManager::~VirtualManager() = default;

// If anything throws, the buffer's destructor undoes what was done.
VirtualBuffer VirtualManager::Admit(std::size_t bytes,
                                    std::optional<Lifetime> lifetime,
                                    const Dependencies& dependencies,
                                    std::size_t alignment) {
  if (bytes > static_cast<std::size_t>(detail::kMaxHeight)) {
    throw SizeOverflow("a virtual buffer of " + std::to_string(bytes) +
                       " bytes is too large; is the size negative?");
  }
  if (std::popcount(alignment) > 1 || alignment > kMaxAlignment) {
    throw InvalidArgument("the alignment " + std::to_string(alignment) +
                          " is not a power of two up to 1 GiB");
  }
  const auto tenant = std::make_shared<Tenant>();
  tenant->manager = state_;
  tenant->id = state_->next_id++;
  tenant->bytes = bytes;
  tenant->alignment = std::max(alignment, kMinAlignment);
  tenant->lifetime = lifetime;
  VirtualBuffer buffer(tenant);
  state_->tenants.emplace(tenant->id, tenant);

  const auto link = [&](Tenant& other) {
    tenant->neighbours.insert(&other);
    other.neighbours.insert(tenant.get());
  };
  for (const auto& other : dependencies.tenants_) {
    CheckDependency(other.get(), *state_);
    link(*other);
  }
  for (const void* address : dependencies.addresses_) {
    for (const auto& [id, other] : state_->tenants) {
      if (Covers(*other, address)) link(*other);
    }
  }
  return buffer;
}

VirtualBuffer VirtualManager::Allocate(std::size_t bytes,
                                       const Dependencies& dependencies,
                                       std::size_t alignment) {
  VirtualBuffer buffer = Admit(bytes, std::nullopt, dependencies, alignment);
  if (bytes == 0) return buffer;
  Tenant& tenant = *buffer.tenant_;
  Home home = FindRoom(tenant);
  if (!home.block) {
    home.block = state_->NewBlock(tenant.footprint(), tenant.alignment);
  }
  tenant.MoveTo(std::move(home));
  return buffer;
}

VirtualBuffer VirtualManager::Declare(std::size_t bytes, Lifetime lifetime,
                                      const Dependencies& dependencies,
                                      std::size_t alignment) {
  if (lifetime.last < lifetime.first) {
    throw InvalidArgument(
        "a lifetime's last step, " + std::to_string(lifetime.last) +
        ", is before its first, " + std::to_string(lifetime.first));
  }
  return Admit(bytes, lifetime, dependencies, alignment);
}

void VirtualManager::Commit(const PlanBudget& budget) {
  const Tenants tenants =
      state_->Select([](const Tenant& tenant) { return tenant.waiting(); });
  const PackedLayout layout =
      PlanLayout(ToProblem(tenants), strategy(), budget);
  RealBlocks blocks;
  for (const PackedLayout::Block& wanted : layout.blocks) {
    blocks.push_back(state_->NewBlock(wanted.bytes, wanted.alignment));
  }
  MoveIn(tenants, layout, blocks);
}

// Blocks are kept, freed and taken on the one stream, so its order puts every
// use of a new address after every use of an old one.
bool VirtualManager::Pack(const PlanBudget& budget) {
  const Tenants tenants = state_->Select(
      [](const Tenant& tenant) { return tenant.home.block != nullptr; });
  const PlanProblem problem = ToProblem(tenants);
  const PackedLayout layout = PlanLayout(problem, strategy(), budget);
  if (strategy() == PackStrategy::kOffset) {
    SqueezeInPlace(*state_, tenants, problem);
  }
  if (layout.Total() >= RealBytes(*state_)) return true;
  const RealBlocks blocks = GatherBlocks(*state_, layout);
  if (blocks.empty()) return false;
  MoveIn(tenants, layout, blocks);
  return true;
}

VirtualStats VirtualManager::GetStats() const {
  VirtualStats stats;
  for (const auto& block : state_->Blocks()) {
    Count(block->size(), stats.real_blocks);
  }
  const Tenants tenants = state_->Select([](const Tenant&) { return true; });
  bool lifetimes = false;
  for (const auto& tenant : tenants) {
    Count(tenant->bytes, stats.virtual_buffers);
    lifetimes |= tenant->lifetime.has_value();
  }
  if (lifetimes) stats.lower_bound = PlanLowerBound(ToProblem(tenants));
  return stats;
}

CuMemoryAllocator& VirtualManager::allocator() const {
  return state_->allocator;
}
StreamRef VirtualManager::stream() const { return state_->stream; }
int VirtualManager::device() const { return state_->device; }
PackStrategy VirtualManager::strategy() const { return state_->strategy; }

std::ostream& operator<<(std::ostream& out, const VirtualStats& stats) {
  Print("virtual buffers", stats.virtual_buffers, out);
  Print("real blocks", stats.real_blocks, out);
  if (stats.lower_bound) {
    out << "lower bound: " << FormatBytes(*stats.lower_bound) << '\n';
  }
  return out;
}

}  // namespace cucache
