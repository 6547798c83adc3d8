#include "trace/page/flame_graph.h"

#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <map>
#include <queue>

#include "trace/page/html.h"
#include "trace/sites.h"

namespace cucache::trace {
namespace {

// These bound the work and the page's size. The smallest parts go first.
constexpr std::size_t kMostSites = 5000;
constexpr std::size_t kMostGraphBytes = 250'000;
constexpr double kThinnest = 0.0005;

class FlameTree {
 public:
  explicit FlameTree(const Trace& trace) : trace_(trace) {}

  // `note` marks the bytes with one more row.
  void Add(std::uint32_t site, std::uint64_t bytes, std::string_view note) {
    Node* node = &nodes_[0];
    node->bytes += bytes;
    const std::vector<std::string_view> frames =
        FramesOf(trace_, trace_.tag_stacks[site]);
    // Among lines of Python, C frames are the interpreter's, and C++ frames
    // matter only within the innermost line.
    const auto python = std::ranges::find_if(frames, IsPythonFrame);
    for (auto frame = frames.end(); frame != frames.begin();) {
      --frame;
      if (IsGeneratedFrame(*frame)) continue;
      if (python != frames.end() && !IsPythonFrame(*frame) &&
          (frame > python || frame->find("::") == std::string_view::npos)) {
        continue;
      }
      node = &Enter(*node, *frame, Kind::kFrame, bytes);
    }
    const std::string& tag = trace_.tags[site];
    if (!tag.empty() && python == frames.end()) {
      node = &Enter(*node, tag, Kind::kTag, bytes);
    }
    if (site == 0) node = &Enter(*node, "no tag or stack", Kind::kRest, bytes);
    if (!note.empty()) Enter(*node, note, Kind::kNote, bytes);
  }

  void AddToTheRest(std::string_view name, std::uint64_t bytes) {
    nodes_[0].bytes += bytes;
    Enter(nodes_[0], name, Kind::kRest, bytes);
  }

  std::string Render() {
    std::string html;
    int rows = 0;
    waiting_.push({&nodes_[0], 0, 0});
    while (!waiting_.empty() && html.size() < kMostGraphBytes) {
      const Placed placed = waiting_.top();
      waiting_.pop();
      html += Button(placed);
      rows = std::max(rows, placed.row + 1);
      PlaceCallees(placed);
    }
    return fmt::format("<div class=flame style='height:{}px'>{}</div>\n",
                       21 * rows, html);
  }

 private:
  enum class Kind { kFrame, kTag, kNote, kRest };

  struct Node {
    std::string_view name;
    Kind kind = Kind::kRest;
    std::uint64_t bytes = 0;
    std::map<std::pair<Kind, std::string_view>, Node*> callees = {};

    bool is_library() const {
      return kind == Kind::kFrame && IsLibraryFrame(name);
    }
  };

  struct Placed {
    const Node* node;
    std::uint64_t offset;
    int row;

    bool operator<(const Placed& other) const {
      return node->bytes < other.node->bytes;
    }
  };

  Node& Enter(Node& caller, std::string_view name, Kind kind,
              std::uint64_t bytes) {
    Node*& callee = caller.callees[{kind, name}];
    if (callee == nullptr) callee = &nodes_.emplace_back(Node{name, kind});
    callee->bytes += bytes;
    return *callee;
  }

  // A run of library frames that does not branch is shown by its first.
  static const Node& EndOfRun(const Node& first) {
    const Node* last = &first;
    while (last->is_library() && last->callees.size() == 1) {
      const Node* next = last->callees.begin()->second;
      if (next->bytes != last->bytes || !next->is_library()) break;
      last = next;
    }
    return *last;
  }

  void PlaceCallees(const Placed& caller) {
    std::vector<const Node*> callees;
    for (const auto& entry : EndOfRun(*caller.node).callees)
      callees.push_back(entry.second);
    std::ranges::stable_sort(callees, std::greater(), &Node::bytes);
    std::uint64_t offset = caller.offset;
    for (const Node* callee : callees) {
      if (Share(callee->bytes) < kThinnest) break;
      waiting_.push({callee, offset, caller.row + 1});
      offset += callee->bytes;
    }
  }

  double Share(std::uint64_t bytes) const {
    return static_cast<double>(bytes) /
           std::max<std::uint64_t>(nodes_[0].bytes, 1);
  }

  std::string Button(const Placed& placed) const {
    const Node& node = *placed.node;
    const char* colour = node.kind == Kind::kNote ? "alarm"
                         : node.kind == Kind::kRest || node.is_library()
                             ? "library"
                             : "own";
    return fmt::format(
        "<button class={0} style='--row:{1};--from:{2:.5f};--to:{3:.5f}' "
        "title='{4}&#10;{5}'>{6} ({5})</button>",
        colour, placed.row, Share(placed.offset),
        Share(placed.offset + node.bytes), ShortHtml(node.name, 200),
        FormatBytes(node.bytes),
        ShortHtml(node.kind == Kind::kFrame ? ShortFrame(node.name) : node.name,
                  100));
  }

  const Trace& trace_;
  std::deque<Node> nodes_{Node{"everything"}};
  std::priority_queue<Placed> waiting_;  // Widest first.
};

}  // namespace

std::string FlameGraph(const Trace& trace, const Moment& moment,
                       const GrowingSites& growing) {
  FlameTree tree(trace);
  const std::uint64_t failed = moment.failed_bytes();
  if (moment.graph_bytes != 0)
    tree.AddToTheRest("kept for graphs", moment.graph_bytes);
  if (moment.request)
    tree.Add(moment.request->tag, failed, "the request that failed");
  std::size_t sites = 0;
  for (Holder holder : FindHoldersByStack(trace, moment)) {
    if (moment.request && holder.site == moment.request->tag)
      holder.bytes -= failed;
    if (++sites > kMostSites) {
      tree.AddToTheRest("other call sites", holder.bytes);
    } else {
      tree.Add(holder.site, holder.bytes,
               growing.stacks.contains(holder.site) ? "keeps growing" : "");
    }
  }
  return tree.Render();
}

}  // namespace cucache::trace
