#include "base/tape.hpp"

#include <optional>

#include "base/error.hpp"

namespace gvi::detail {
namespace {

Affine scaled(const Affine& x, double factor) {
  if (factor == 0) return {};
  return {.node = x.node, .scale = x.scale * factor, .offset = x.offset * factor};
}

/// The result, if it is affine in one node.
std::optional<Affine> folded(Operation operation, const Affine& a, const Affine& b) {
  if (operation == Operation::add && (a.scale == 0 || b.scale == 0 || a.node == b.node)) {
    const double scale = a.scale + b.scale;
    return Affine{scale == 0 ? 0 : std::max(a.node, b.node), scale, a.offset + b.offset};
  }
  if (operation == Operation::multiply && a.scale == 0) return scaled(b, a.offset);
  if (operation == Operation::multiply && b.scale == 0) return scaled(a, b.offset);
  if (operation == Operation::divide && b.scale == 0) return scaled(a, 1 / b.offset);
  if (operation == Operation::divide && a.scale == 0 && a.offset == 0) return a;
  return std::nullopt;
}

/// The derivatives in a and in b, given the derivative `g` in the result `r`.
std::pair<Symbol, Symbol> pull_back(Operation operation, const Symbol& a, const Symbol& b,
                                    const Symbol& r, const Symbol& g) {
  switch (operation) {
    case Operation::add:
      return {g, g};
    case Operation::multiply:
      return {g * b, g * a};
    case Operation::divide:
      return {g / b, -(g / b) * r};
    case Operation::maximum: {  // a tie is shared, so that |x| and softplus are right at 0
      const Symbol first = g * (a.gt(b) + 0.5 * a.eq(b));
      return {first, g - first};
    }
    case Operation::where:
      return {apply(Operation::where, g, b), 0};
    case Operation::exp:
      return {g * r, 0};
    case Operation::expm1:
      return {g * (r + 1), 0};
    case Operation::log:
      return {g / a, 0};
    case Operation::log1p:
      return {g / (a + 1), 0};
    case Operation::sqrt:
      return {0.5 * g / r, 0};
    case Operation::input:
    case Operation::greater:
    case Operation::equal:
    case Operation::detach:
      break;
  }
  return {0, 0};
}

}  // namespace

Tape::Tape() {
  nodes_.reserve(32);
  nodes_.push_back({Operation::input});
}

Symbol Tape::input(std::int64_t size) {
  Symbol::Cells cells(size);
  for (Affine& cell : cells) {
    cell = {.node = static_cast<std::int32_t>(nodes_.size()), .scale = 1};
    nodes_.push_back({Operation::input});
  }
  return {this, std::move(cells)};
}

Symbol Tape::parameter(const Tensor& tensor, double least) {
  for (const Parameter& known : parameters_) {
    if (known.tensor.is_same(tensor)) return known.symbol;
  }
  parameters_.push_back({.tensor = tensor, .least = least, .symbol = input(tensor.numel())});
  return parameters_.back().symbol;
}

Affine Tape::record(Operation operation, Affine a, Affine b) {
  if (const auto result = folded(operation, a, b)) return *result;
  if (operation == Operation::divide && b.offset == 0 &&
      nodes_[b.node].operation == Operation::exp) {
    const Affine inverse = record(Operation::exp, scaled(nodes_[b.node].a, -1));  // much cheaper
    return record(Operation::multiply, a, scaled(inverse, 1 / b.scale));
  }
  const auto [entry, is_new] = recorded_.try_emplace(
      {operation, {a.node, a.scale, a.offset}, {b.node, b.scale, b.offset}}, nodes_.size());
  if (is_new) nodes_.push_back({operation, a, b});
  return {.node = entry->second, .scale = 1};
}

std::vector<Affine> Tape::differentiate(const Affine& value) {
  std::vector<Affine> derivatives(nodes_.size());
  derivatives[value.node].offset = value.scale;
  const auto symbol = [this](const Affine& cell) { return Symbol(this, {cell}); };
  for (std::int32_t n = value.node; n > 0; --n) {
    const Affine g = derivatives[n];
    if (g.scale == 0 && g.offset == 0) continue;
    const auto [operation, a, b] = nodes_[n];
    const auto [in_a, in_b] =
        pull_back(operation, symbol(a), symbol(b), symbol({.node = n, .scale = 1}), symbol(g));
    for (const auto& [operand, part] : {std::pair(a, in_a.cells()[0]), {b, in_b.cells()[0]}}) {
      Affine& total = derivatives[operand.node];
      total = record(Operation::add, total, scaled(part, operand.scale));
    }
  }
  return derivatives;
}

Symbol apply(Operation operation, const Symbol& a, const Symbol& b) {
  if (!a.defined() || !b.defined()) return {};
  const std::size_t first = a.cells().size();
  const std::size_t second = b.cells().size();
  if (first != second && first != 1 && second != 1) {
    refuse("gvi::Symbol: ", first, " cells do not broadcast against ", second);
  }
  Tape* tape = a.tape() != nullptr ? a.tape() : b.tape();
  Symbol::Cells cells(std::max(first, second));
  for (std::size_t i = 0; i < cells.size(); ++i) {
    const Affine& x = a.cells()[first == 1 ? 0 : i];
    const Affine& y = b.cells()[second == 1 ? 0 : i];
    const auto cell = tape != nullptr ? tape->record(operation, x, y) : folded(operation, x, y);
    if (!cell) return {};
    cells[i] = *cell;
  }
  return {tape, std::move(cells)};
}

}  // namespace gvi::detail
