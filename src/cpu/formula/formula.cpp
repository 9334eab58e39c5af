#include "cpu/formula/formula.hpp"

#include <algorithm>
#include <deque>

#include "cpu/formula/schedule.hpp"

namespace gvi::fused {
namespace {

using detail::Affine;
using detail::Operation;
using detail::Tape;

}  // namespace

Formula Formula::compile(Tape& tape, const Symbol& value, const std::vector<Symbol>& inputs) {
  std::vector<Affine> cells{value.cells()[0]};
  const auto add = [&](const Symbol& x) {
    cells.insert(cells.end(), x.cells().begin(), x.cells().end());
  };
  for (const Symbol& input : inputs) add(input);
  for (const Tape::Parameter& parameter : tape.parameters()) add(parameter.symbol);

  if (!tape.once()) return {tape, cells};

  // A user's own loop records the same few formulas at every step. They are found by content, so
  // none can go stale.
  struct Compiled {
    std::vector<Tape::Node> nodes;
    std::vector<Affine> cells;
    Formula formula;
  };
  thread_local std::deque<Compiled> recent;
  for (const Compiled& known : recent) {
    if (known.cells == cells && known.nodes == tape.nodes()) return known.formula;
  }
  if (recent.size() == 8) recent.pop_back();
  recent.push_front({.nodes = tape.nodes(), .cells = cells, .formula = Formula(tape, cells)});
  return recent.front().formula;
}

Formula::Formula(Tape& tape, std::vector<Affine> cells) {
  const std::vector<Affine> derivatives = tape.differentiate(cells[0]);
  for (std::size_t i = 1; i < cells.size(); ++i) cells[i] = derivatives[cells[i].node];
  std::vector<std::int32_t> reads = count_reads(tape, cells);

  // Line 0 of the scratch holds zeros, and the inputs come next. A line is reused after its last
  // read.
  const auto count = static_cast<std::int32_t>(reads.size());
  std::vector<std::int32_t> line_of(count);
  std::int32_t lines = 1;
  for (std::int32_t n = 1; n < count; ++n) {
    if (tape.nodes()[n].operation != Operation::input) continue;
    port_nodes_.push_back(n);
    line_of[n] = lines++;
  }
  const auto operand = [&](const Affine& x) {
    return loops::Operand{line_of[x.node], static_cast<float>(x.scale),
                          static_cast<float>(x.offset)};
  };
  std::vector<std::int32_t> free_lines;
  instructions_.reserve(count);
  for (std::int32_t n = 1; n < count; ++n) {
    const auto& [operation, a, b] = tape.nodes()[n];
    if (operation == Operation::input || reads[n] == 0) continue;
    for (const std::int32_t read : {a.node, b.node}) {
      if (read != 0 && --reads[read] == 0) free_lines.push_back(line_of[read]);
    }
    if (free_lines.empty()) free_lines.push_back(lines++);
    line_of[n] = free_lines.back();
    free_lines.pop_back();
    instructions_.push_back({operation, line_of[n], operand(a), operand(b)});
  }
  value_ = operand(cells[0]);
  for (const std::int32_t n : port_nodes_) {
    ports_.push_back({.line = line_of[n], .derivative = operand(derivatives[n])});
  }
  lines_ = lines;
  // The lines should fit the cache, but a total needs all its rows at once.
  chunk_ = totals() ? most_totalled_rows : std::clamp<std::int64_t>(256 / lines, 1, 8) * 32;

  if (tape.tables().empty()) return;
  tables_ = std::make_shared<const std::vector<Tape::Table>>(tape.tables());
  for (const Tape::Table& table : *tables_) {
    for (const std::vector<float>* part : {&table.values, &table.slopes})
      cubics_.push_back({table.low, static_cast<std::int32_t>(part->size() / 4), part->data()});
  }
}

bool Formula::totals() const {
  return std::ranges::count(instructions_, Operation::total, &loops::Instruction::operation) > 0;
}

loops::Port& Formula::port_of(const Affine& cell) {
  return ports_[std::ranges::lower_bound(port_nodes_, cell.node) - port_nodes_.begin()];
}

void Formula::bind(const Symbol& input, const float* values, float* gradient, Layout layout,
                   bool accumulates) {
  const Affine* cell = input.cells().begin();
  const std::int64_t width = input.size(-1);
  for (std::int64_t draw = 0; draw < input.draws(); ++draw) {
    for (std::int64_t k = 0; k < width; ++k) {
      const std::int64_t at = draw * layout.draw + k * layout.cell;
      loops::Port& port = port_of(*cell++);
      port.value = values + at;
      port.gradient = gradient != nullptr ? gradient + at : nullptr;
      port.step = layout.row;
      port.accumulates = accumulates;
    }
  }
}

void Formula::bind(const Tape::Parameter& parameter, float* gradient) {
  bind(parameter.symbol, parameter.tensor.data_ptr<float>(), gradient, {.cell = 1, .row = 0});
}

loops::Program Formula::program() const {
  thread_local std::vector<loops::AlignedVector> scratch;
  const std::size_t size = lines_ * chunk_ / loops::widest_vector;
  if (scratch.size() < size) scratch.resize(size);
  return {.ports = ports_.data(),
          .port_count = std::ssize(ports_),
          .instructions = instructions_.data(),
          .instruction_count = std::ssize(instructions_),
          .value = value_,
          .tables = cubics_.data(),
          .chunk = chunk_,
          .scratch = scratch.front().values};
}

}  // namespace gvi::fused
