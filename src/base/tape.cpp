#include "base/tape.hpp"

#include <numbers>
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
  if (a.scale != 0 || b.scale != 0) return std::nullopt;
  if (operation == Operation::equal) return Affine{.offset = a.offset == b.offset ? 1.0 : 0.0};
  if (operation == Operation::exp) return Affine{.offset = std::exp(a.offset)};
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
    case Operation::maximum: {  // a tie is shared, so that softplus is right at 0
      const Symbol first = g * (a.gt(b) + 0.5 * a.eq(b));
      return {first, g - first};
    }
    case Operation::where:
      return {apply(Operation::where, g, b), 0};
    case Operation::table:
      return {g * apply(Operation::table, a, b + 1), 0};
    case Operation::total:
      return {apply(Operation::total, g), 0};
    case Operation::abs:
      return {g * a.sign(), 0};
    case Operation::atan:
      return {g / (a.square() + 1), 0};
    case Operation::erfc:
      return {-2 * std::numbers::inv_sqrtpi * g * (-a.square()).exp(), 0};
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
    case Operation::sign:
    case Operation::detach:
      break;
  }
  return {0, 0};
}

/// Each interval's cubic passes through the function at its ends, and at the points either side.
Tape::Table table_of(const std::string& name, int low, int high,
                     const std::function<Tensor(const Tensor&)>& function) {
  const torch::NoGradGuard no_grad;
  const std::int64_t intervals = std::int64_t{high - low} * Cubics::per_unit;
  const Tensor points = torch::arange(-1, intervals + 2, torch::kFloat64) / Cubics::per_unit + low;
  const Tensor values = function(points.view({1, -1, 1})).contiguous();
  const double* f = values.data_ptr<double>() + 1;
  Tape::Table table{.name = name, .low = static_cast<float>(low), .values = {}, .slopes = {}};
  for (std::int64_t i = 0; i < intervals; ++i) {
    const double second = (f[i - 1] + f[i + 1]) / 2 - f[i];
    const double third = (f[i + 2] - f[i - 1]) / 6 - (f[i + 1] - f[i]) / 2;
    const double first = f[i + 1] - f[i] - second - third;
    for (const double c : {f[i], first, second, third})
      table.values.push_back(static_cast<float>(c));
    for (const double c : {first, 2 * second, 3 * third, 0.0})
      table.slopes.push_back(static_cast<float>(c * Cubics::per_unit));
  }
  return table;
}

/// The cell of `x` that a broadcast puts at this place.
const Affine& broadcast(const Symbol& x, std::int64_t draw, std::int64_t cell) {
  const std::int64_t width = x.size(-1);
  return x.cells()[(x.draws() == 1 ? 0 : draw * width) + (width == 1 ? 0 : cell)];
}

std::int64_t broadcast_size(std::int64_t first, std::int64_t second) {
  if (first != second && first != 1 && second != 1)
    refuse("gvi::Symbol: a size of ", first, " does not broadcast against ", second);
  return std::max(first, second);
}

}  // namespace

Tape::Tape(bool once) : once_(once) {
  nodes_.reserve(32);
  nodes_.push_back({Operation::input});
}

Symbol Tape::input(std::int64_t size, std::int64_t draws) {
  Symbol::Cells cells;
  for (std::int64_t i = 0; i < size * draws; ++i) {
    cells.push_back({.node = static_cast<std::int32_t>(nodes_.size()), .scale = 1});
    nodes_.push_back({Operation::input});
  }
  return {this, std::move(cells), draws};
}

Symbol Tape::parameter(const Tensor& tensor) {
  for (const Parameter& known : parameters_) {
    if (known.tensor.is_same(tensor)) return known.symbol;
  }
  parameters_.push_back({.tensor = tensor, .symbol = input(tensor.numel())});
  return parameters_.back().symbol;
}

Symbol Tape::noise(std::int64_t size, std::int64_t draws, bool same_for_rows) {
  if (once_) return {};
  return noises_.emplace_back(Noise{input(size, draws), same_for_rows}).symbol;
}

Symbol Tape::tabulated(const std::string& name, const Symbol& x, int low, int high,
                       const std::function<Tensor(const Tensor&)>& function) {
  if (once_) return {};
  const auto place = std::ranges::find(tables_, name, &Table::name) - tables_.begin();
  if (place == std::ssize(tables_)) tables_.push_back(table_of(name, low, high, function));
  return apply(Operation::table, x, 2 * static_cast<double>(place));
}

Affine Tape::record(Operation operation, Affine a, Affine b) {
  if (const auto result = folded(operation, a, b)) return *result;
  if (operation == Operation::divide && b.offset == 0 &&
      nodes_[b.node].operation == Operation::exp) {
    const Affine inverse = record(Operation::exp, scaled(nodes_[b.node].a, -1));  // much cheaper
    return record(Operation::multiply, a, scaled(inverse, 1 / b.scale));
  }
  const auto [entry, is_new] = recorded_.try_emplace({operation, a, b}, nodes_.size());
  if (is_new) nodes_.push_back({operation, a, b});
  return {.node = entry->second, .scale = 1};
}

std::vector<Affine> Tape::differentiate(const Affine& value) {
  most_nodes_ = SIZE_MAX;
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
  Tape* tape = a.tape() != nullptr ? a.tape() : b.tape();
  if (tape != nullptr && tape->full()) return {};
  if (tape != nullptr && a.cells().size() == 1 && b.cells().size() == 1)  // the usual case
    return {tape, {tape->record(operation, a.cells()[0], b.cells()[0])}};
  const std::int64_t draws = broadcast_size(a.draws(), b.draws());
  const std::int64_t width = broadcast_size(a.size(-1), b.size(-1));
  Symbol::Cells cells;
  for (std::int64_t draw = 0; draw < draws; ++draw) {
    for (std::int64_t i = 0; i < width; ++i) {
      const Affine& x = broadcast(a, draw, i);
      const Affine& y = broadcast(b, draw, i);
      const auto cell = tape != nullptr ? tape->record(operation, x, y) : folded(operation, x, y);
      if (!cell) return {};
      cells.push_back(*cell);
    }
  }
  return {tape, std::move(cells), draws};
}

}  // namespace gvi::detail
