#include "cpu/formula/schedule.hpp"

#include <bit>
#include <numeric>
#include <unordered_map>

namespace gvi::fused {
namespace {

using detail::Affine;
using detail::Operation;
using detail::Tape;
using Nodes = std::span<const std::int32_t>;

constexpr std::int32_t vector_doubles = loops::widest_vector / 2;
constexpr std::size_t least_run = 12;    // shorter ones are gathered together
constexpr std::int32_t many_reads = 12;  // of a value that is taken to be shared by a run

std::int32_t whole_vectors(std::size_t count) {
  return static_cast<std::int32_t>((count + vector_doubles - 1) / vector_doubles * vector_doubles);
}

bool has_list(const Tape::Node& node) {
  return node.operation == Operation::sum || node.operation == Operation::call;
}

std::size_t arity_of(const Tape& tape, std::int32_t n) {
  return has_list(tape.nodes()[n]) ? tape.list_of(tape.nodes()[n]).size() : 2;
}

const Affine& operand_of(const Tape& tape, std::int32_t n, std::size_t k) {
  const Tape::Node& node = tape.nodes()[n];
  return has_list(node) ? tape.list_of(node)[k] : k == 0 ? node.a : node.b;
}

/// Calls `visit` with each node that node `n` reads, other than 0.
void each_read(const Tape& tape, std::int32_t n, const auto& visit) {
  const Tape::Node& node = tape.nodes()[n];
  const std::array pair{node.a, node.b};
  for (const Affine& operand : has_list(node) ? tape.list_of(node) : pair) {
    if (operand.node != 0) visit(operand.node);
  }
}

/// Turns groups of like nodes into steps. It reuses a block of values after its last read.
class Emitter {
 public:
  Emitter(const Tape& tape, const std::vector<std::int32_t>& reads, Schedule& schedule)
      : tape_(tape), reads_(reads), out_(schedule), place_(reads.size()), block_(reads.size()) {
    for (std::size_t n = 1; n < reads.size(); ++n) {
      if (tape.nodes()[n].operation == Operation::input) place_[n] = ++out_.inputs;
    }
    out_.values = whole_vectors(out_.inputs + 1);
    blocks_.push_back({.reads = INT64_MAX});
  }

  /// The nodes have one operation and one arity, and all that they read has been computed.
  void emit(std::vector<std::int32_t>& group) {
    const Operation operation = tape_.nodes()[group[0]].operation;
    const std::size_t arity = arity_of(tape_, group[0]);
    out_.operations += std::ssize(group) * static_cast<std::int64_t>(arity - 1);
    if (operation == Operation::call) {
      for (const std::int32_t n : group) emit_call(n);
    } else if (arity >= 8 && group.size() < std::max<std::size_t>(arity / 2, 8)) {
      for (const std::int32_t n : group) emit_total(n);
    } else if (operation != Operation::result && operation != Operation::input) {
      emit_runs(operation == Operation::sum ? Operation::add : operation, group, arity);
    }
    for (const std::int32_t n : group) {
      each_read(tape_, n, [&](std::int32_t read) {
        if (--blocks_[block_[read]].reads == 0) release(blocks_[block_[read]]);
      });
    }
  }

  Affine placed(const Affine& x) const { return {place_[x.node], x.scale, x.offset}; }

 private:
  struct Block {
    std::int32_t first = 0;
    std::int32_t size = 0;
    std::int64_t reads = 0;  // that are yet to come
  };

  Block allocate(std::size_t count) {
    const std::int32_t size = count == 1 ? 1 : whole_vectors(count);
    std::vector<std::int32_t>& free = free_[size];
    if (free.empty()) {
      for (std::int32_t k = size == 1 ? vector_doubles : 1; k-- > 0;)
        free.push_back(out_.values + k);
      out_.values += whole_vectors(count);
    }
    const Block block{free.back(), size};
    free.pop_back();
    return block;
  }
  void release(const Block& block) { free_[block.size].push_back(block.first); }

  /// Gives the nodes places side by side, and returns the first.
  std::int32_t place(Nodes nodes) {
    Block& block = blocks_.emplace_back(allocate(nodes.size()));
    for (std::int32_t k = 0; k < std::ssize(nodes); ++k) {
      place_[nodes[k]] = block.first + k;
      block_[nodes[k]] = static_cast<std::int32_t>(blocks_.size() - 1);
      block.reads += reads_[nodes[k]];
    }
    return block.first;
  }

  std::int32_t constant(double value) {
    const auto [entry, is_new] =
        constants_.try_emplace(std::bit_cast<std::uint64_t>(value), out_.constants.size());
    if (is_new) out_.constants.push_back(value);
    return entry->second;
  }

  /// For cells that are placed. If their values are not side by side, it first gathers them.
  loops::Source source(std::span<const Affine> cells) {
    loops::Source made{.value = cells[0].node, .scale = 0, .offset = 0, .varies = 0};
    const auto steps_by = [&](std::int32_t step) {
      return std::ranges::adjacent_find(cells, [&](const Affine& x, const Affine& y) {
               return y.node != x.node + step;
             }) == cells.end();
    };
    made.varies = steps_by(0) ? 0 : 1;
    if (made.varies != 0 && !steps_by(1)) {
      made.value = gathered_.emplace_back(allocate(cells.size())).first;
      const loops::Source list{static_cast<std::int32_t>(out_.places.size()), 0, 0, 0};
      out_.steps.push_back(
          {Operation::gather, static_cast<std::int32_t>(cells.size()), made.value, list, list});
      for (const Affine& cell : cells) out_.places.push_back(cell.node);
      out_.places.resize(whole_vectors(out_.places.size()));
    }
    const auto constants = [&](double Affine::* field, std::uint32_t bit) {
      if (cells.size() == 1 ||
          std::ranges::count(cells, cells[0].*field, field) == std::ssize(cells))
        return constant(cells[0].*field);
      made.varies |= bit;
      const std::int32_t first = whole_vectors(out_.constants.size());
      out_.constants.resize(first + whole_vectors(cells.size()));
      for (std::size_t k = 0; k < cells.size(); ++k) out_.constants[first + k] = cells[k].*field;
      return first;
    };
    made.scale = constants(&Affine::scale, 2);
    made.offset = constants(&Affine::offset, 4);
    return made;
  }

  void add_step(const loops::Step& step) {
    out_.steps.push_back(step);
    for (const Block& block : gathered_) release(block);
    gathered_.clear();
  }

  /// One step for a run of nodes, or for sums, one for each further term.
  void emit_run(Operation operation, Nodes nodes, std::size_t arity) {
    const auto operands = [&](std::size_t k) {
      cells_.clear();
      for (const std::int32_t n : nodes) cells_.push_back(placed(operand_of(tape_, n, k)));
      return source(cells_);
    };
    const std::int32_t out = place(nodes);
    loops::Source so_far = operands(0);
    for (std::size_t k = 1; k < arity; ++k) {
      add_step({operation, static_cast<std::int32_t>(nodes.size()), out, so_far, operands(k)});
      if (k + 1 < arity) so_far = {out, constant(1), constant(0), 1};
    }
  }

  /// Orders the nodes by where their operands are, and cuts them where those stop being regular.
  void emit_runs(Operation operation, std::vector<std::int32_t>& group, std::size_t arity) {
    const auto at = [&](std::int32_t n, std::size_t k) {
      return place_[operand_of(tape_, n, k).node];
    };
    std::vector<std::array<std::int32_t, 4>> keys;
    for (const std::int32_t n : group) {
      auto& key = keys.emplace_back(std::array{0, 0, 0, n});
      for (std::size_t k = 0; k < arity; ++k) {
        const bool is_shared = reads_[operand_of(tape_, n, k).node] >= many_reads;
        std::int32_t& part = key[!is_shared ? 2 : key[0] == 0 ? 0 : 1];
        if (part == 0) part = at(n, k);
      }
    }
    if (!std::ranges::is_sorted(keys)) std::ranges::sort(keys);
    std::ranges::transform(keys, group.begin(), [](const auto& key) { return key[3]; });

    const auto continues = [&](std::size_t first, std::size_t next) {
      for (std::size_t k = 0; k < arity; ++k) {
        const std::int32_t step = at(group[first + 1], k) - at(group[first], k);
        if (step < 0 || step > 1 || at(group[next], k) - at(group[next - 1], k) != step)
          return false;
      }
      return true;
    };
    std::vector<std::int32_t> rest;
    for (std::size_t first = 0, end = 1; first < group.size(); first = end++) {
      while (end < group.size() && continues(first, end)) ++end;
      if (end - first >= least_run) {
        emit_run(operation, Nodes(group).subspan(first, end - first), arity);
      } else {
        rest.push_back(group[first]);
        end = first + 1;
      }
    }
    const bool is_costly = operation >= Operation::exp && operation <= Operation::log_add_exp;
    if (rest.size() >= (is_costly ? 3 : 8)) return emit_run(operation, rest, arity);
    for (const std::int32_t& n : rest) emit_run(operation, {&n, 1}, arity);
  }

  /// A long sum, which runs along its own terms.
  void emit_total(const std::int32_t& n) {
    std::vector<Affine> terms;
    for (const Affine& term : tape_.list_of(tape_.nodes()[n])) terms.push_back(placed(term));
    std::ranges::stable_sort(terms, {}, &Affine::node);
    const std::int32_t out = place({&n, 1});
    std::int32_t so_far = 0;
    const auto add = [&](std::span<const Affine> some) {
      const loops::Source before{std::exchange(so_far, out), constant(1), constant(0), 0};
      add_step({some.size() > 1 ? Operation::total : Operation::add,
                static_cast<std::int32_t>(some.size()), out, source(some), before});
    };
    std::vector<Affine> rest;
    for (std::size_t first = 0, end = 1; first < terms.size(); first = end++) {
      while (end < terms.size() && terms[end].node == terms[end - 1].node + 1) ++end;
      for (const Affine& term : std::span(terms).subspan(first, end - first)) {
        if (end - first >= least_run) break;
        if (rest.empty() || rest.back().node != term.node) rest.push_back({term.node});
        rest.back().scale += term.scale;
      }
      if (end - first >= least_run) add(std::span(terms).subspan(first, end - first));
    }
    if (!rest.empty()) add(rest);
  }

  void emit_call(std::int32_t n) {
    const Tape::Call& call = tape_.call_of(tape_.nodes()[n]);
    std::span operands = tape_.list_of(tape_.nodes()[n]);
    std::vector<std::int32_t> results(call.results);
    std::iota(results.begin(), results.end(), n + 1);
    call_numbers_[n] = out_.calls.size();
    Schedule::Call& made = out_.calls.emplace_back(
        Schedule::Call{out_.steps.size(), call.function, {}, place(results), call.results, 0});
    if (!call.function) made.origin = call_numbers_.at(operands[0].node);
    for (const Affine& operand : operands.subspan(call.function ? 0 : 1))
      made.operands.push_back(placed(operand));
  }

  const Tape& tape_;
  const std::vector<std::int32_t>& reads_;
  Schedule& out_;
  std::vector<std::int32_t> place_;
  std::vector<std::int32_t> block_;  // block 0 is never freed
  std::vector<Block> blocks_;
  std::vector<Block> gathered_;  // for the next step
  std::vector<Affine> cells_;
  std::unordered_map<std::int32_t, std::vector<std::int32_t>> free_;  // by size
  std::unordered_map<std::uint64_t, std::int32_t> constants_;
  std::unordered_map<std::int32_t, std::size_t> call_numbers_;
};

/// Gives out the nodes in groups of one kind. It takes the kind that has the ready node with the
/// longest way still to go, so that work off a loop's critical path piles up, and runs together.
void each_group(const Tape& tape, const std::vector<std::int32_t>& reads, const auto& visit) {
  const auto count = static_cast<std::int32_t>(reads.size());
  std::vector<std::int32_t> height(count);
  std::vector<std::int32_t> waits_for(count);
  std::vector<std::int32_t> readers_end(count + 1);
  std::inclusive_scan(reads.begin(), reads.end(), readers_end.begin() + 1);
  const std::vector<std::int32_t> readers_begin = readers_end;
  std::vector<std::int32_t> readers(readers_end.back());
  for (std::int32_t n = count; n-- > 1;) {
    if (reads[n] == 0) continue;
    each_read(tape, n, [&](std::int32_t read) {
      height[read] = std::max(height[read], height[n] + 1);
      readers[readers_end[read]++] = n;
      ++waits_for[n];
    });
  }

  struct Kind {
    std::uint64_t signature;
    std::vector<std::int32_t> ready = {};
    std::int32_t height = 0;
  };
  std::vector<Kind> kinds;  // those with nodes that are ready
  const auto make_ready = [&](std::int32_t n) {
    const auto code = [&](std::int32_t m) {
      return m == 0 ? 255 : static_cast<std::uint64_t>(tape.nodes()[m].operation);
    };
    const Tape::Node& node = tape.nodes()[n];
    const std::uint64_t signature =
        arity_of(tape, n) << 24U | code(n) << 16U | code(node.a.node) << 8U | code(node.b.node);
    auto kind = std::ranges::find(kinds, signature, &Kind::signature);
    if (kind == kinds.end()) kind = kinds.insert(kind, {signature});
    kind->ready.push_back(n);
    kind->height = std::max(kind->height, height[n]);
  };
  for (std::int32_t n = 1; n < count; ++n) {
    if (reads[n] > 0 && waits_for[n] == 0) make_ready(n);
  }
  while (!kinds.empty()) {
    const auto next = std::ranges::max_element(kinds, {}, &Kind::height);
    std::vector<std::int32_t> group = std::move(next->ready);
    kinds.erase(next);
    visit(group);
    for (const std::int32_t n : group) {
      for (std::int32_t k = readers_begin[n]; k < readers_end[n]; ++k) {
        if (--waits_for[readers[k]] == 0) make_ready(readers[k]);
      }
    }
  }
}

}  // namespace

std::vector<std::int32_t> count_reads(const Tape& tape, std::span<const Affine> results) {
  std::vector<std::int32_t> reads(tape.nodes().size());
  for (const Affine& result : results) ++reads[result.node];
  for (auto n = static_cast<std::int32_t>(reads.size()); n-- > 1;) {
    if (reads[n] > 0) each_read(tape, n, [&](std::int32_t read) { ++reads[read]; });
  }
  return reads;
}

Schedule::Schedule(const Tape& tape, std::span<const Affine> wanted) {
  const std::vector<std::int32_t> reads = count_reads(tape, wanted);
  Emitter emitter(tape, reads, *this);
  each_group(tape, reads, [&](std::vector<std::int32_t>& group) { emitter.emit(group); });
  for (const Affine& result : wanted) results.push_back(emitter.placed(result));
  values += vector_doubles;  // a run's last vector may read past the end
}

}  // namespace gvi::fused
