#include "base/tape.hpp"

#include <bit>
#include <numbers>
#include <optional>

#include "base/error.hpp"
#include "base/seed.hpp"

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
  if (operation == Operation::where && b.scale == 0) return b.offset != 0 ? a : Affine();
  if (a.scale != 0 || b.scale != 0) return std::nullopt;
  if (operation == Operation::greater) return Affine{.offset = a.offset > b.offset ? 1.0 : 0.0};
  if (operation == Operation::equal) return Affine{.offset = a.offset == b.offset ? 1.0 : 0.0};
  if (operation == Operation::exp) return Affine{.offset = std::exp(a.offset)};
  if (operation == Operation::abs) return Affine{.offset = std::abs(a.offset)};
  return std::nullopt;
}

bool is_bare(const Affine& x) { return x.offset == 0 && std::abs(x.scale) == 1; }

std::uint64_t hash_of(const Tape::Node& node) {
  auto hash = static_cast<std::uint64_t>(node.operation);
  for (const Affine& x : {node.a, node.b}) {
    hash = mix(hash + x.node, std::bit_cast<std::uint64_t>(x.scale + 0.0));
    hash ^= std::bit_cast<std::uint64_t>(x.offset + 0.0);
  }
  return mix(hash, 0);
}

/// The derivatives in a and in b, given the derivative `g` in the result `r`.
std::pair<Symbol, Symbol> pull_back(Operation operation, const Symbol& a, const Symbol& b,
                                    const Symbol& r, const Symbol& g) {
  switch (operation) {
    case Operation::add:
      return {g, g};
    case Operation::multiply:
      if (r.tape()->whole() && a.cells() == b.cells()) return {2 * (g * a), 0};
      return {g * b, g * a};
    case Operation::divide:
      if (r.tape()->whole() && a.cells()[0].scale == 0) return {0, -(g * r * r) / a};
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
    case Operation::sigmoid:
      return {g * (r * (1 - r)), 0};
    case Operation::log_add_exp: {
      const Symbol first = g * apply(Operation::sigmoid, a - b);
      return {first, b.cells()[0].scale == 0 ? Symbol(0) : g - first};
    }
    case Operation::lgamma:
      return {g * apply(Operation::digamma, a), 0};
    case Operation::sin:
      return {g * apply(Operation::cos, a), 0};
    case Operation::cos:
      return {-(g * apply(Operation::sin, a)), 0};
    default:
      return {0, 0};
  }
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

Tape::Tape(Use use) : slots_(64), use_(use), most_nodes_(whole() ? 1'200'000 : 200'000) {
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
  if (once()) return {};
  return noises_.emplace_back(Noise{input(size, draws), same_for_rows}).symbol;
}

Symbol Tape::tabulated(const std::string& name, const Symbol& x, int low, int high,
                       const std::function<Tensor(const Tensor&)>& function) {
  if (once()) return {};
  const auto place = std::ranges::find(tables_, name, &Table::name) - tables_.begin();
  if (place == std::ssize(tables_)) tables_.push_back(table_of(name, low, high, function));
  return apply(Operation::table, x, 2 * static_cast<double>(place));
}

Affine Tape::append(const Node& node) {
  nodes_.push_back(node);
  return {.node = static_cast<std::int32_t>(nodes_.size() - 1), .scale = 1};
}

Affine Tape::shared(const Node& node) {
  const auto slot_of = [this](const Node& wanted) -> std::int32_t& {
    std::size_t at = hash_of(wanted) & (slots_.size() - 1);
    while (slots_[at] != 0 && nodes_[slots_[at]] != wanted) at = (at + 1) & (slots_.size() - 1);
    return slots_[at];
  };
  if (2 * slots_used_ > slots_.size()) {
    for (const std::int32_t n : std::exchange(slots_, std::vector<std::int32_t>(4 * slots_.size())))
      if (n != 0) slot_of(nodes_[n]) = n;
  }
  std::int32_t& slot = slot_of(node);
  if (slot == 0) {
    slot = append(node).node;
    ++slots_used_;
  }
  return {.node = slot, .scale = 1};
}

Affine Tape::record(Operation operation, Affine a, Affine b) {
  if (const auto result = folded(operation, a, b)) return *result;
  if (!whole() && operation == Operation::divide && b.offset == 0 &&
      nodes_[b.node].operation == Operation::exp) {
    const Affine inverse = record(Operation::exp, scaled(nodes_[b.node].a, -1));  // much cheaper
    return record(Operation::multiply, a, scaled(inverse, 1 / b.scale));
  }
  if (!whole()) return shared({operation, a, b});
  if (operation == Operation::log && a.offset == 0 && a.scale > 0 &&
      nodes_[a.node].operation == Operation::exp)
    return record(Operation::add, nodes_[a.node].a, {.offset = std::log(a.scale)});
  // Rows that happen to hold the same data would share a node, and so break up a run of them.
  const bool is_cheap = operation == Operation::add || operation == Operation::multiply;
  return is_cheap && !(is_bare(a) && is_bare(b)) ? append({operation, a, b})
                                                 : shared({operation, a, b});
}

Affine Tape::sum(std::span<const Affine> terms) {
  Affine total;
  if (!whole() || terms.size() < 3) {
    for (const Affine& term : terms) total = record(Operation::add, total, term);
    return total;
  }
  const std::size_t first = lists_.size();
  for (const auto& [node, scale, offset] : terms) {
    total.offset += offset;
    if (lists_.size() > first && lists_.back().node == node) {
      lists_.back().scale += scale;
    } else if (scale != 0) {
      lists_.push_back({node, scale});
    }
  }
  const std::size_t count = lists_.size() - first;
  if (count > 2) {
    return record(Operation::add, total,
                  append({Operation::sum,
                          {.offset = static_cast<double>(first)},
                          {.offset = static_cast<double>(count)}}));
  }
  const Affine rest = sum(std::span(lists_).subspan(first));
  lists_.resize(first);
  return record(Operation::add, total, rest);
}

Symbol Tape::call(std::function<Tensor(const Tensor&)> function, std::span<const Affine> operands,
                  std::int64_t results) {
  const Affine call = append({Operation::call, {.offset = static_cast<double>(calls_.size())}});
  calls_.push_back({std::move(function), static_cast<std::int32_t>(results),
                    static_cast<std::int32_t>(lists_.size()),
                    static_cast<std::int32_t>(operands.size())});
  lists_.insert(lists_.end(), operands.begin(), operands.end());
  Symbol::Cells cells;
  for (std::int64_t k = 0; k < results; ++k) cells.push_back(append({Operation::result, call}));
  return {this, std::move(cells)};
}

std::span<const Affine> Tape::list_of(const Node& node) const {
  if (node.operation == Operation::call)
    return std::span(lists_).subspan(call_of(node).first, call_of(node).count);
  return std::span(lists_).subspan(static_cast<std::size_t>(node.a.offset),
                                   static_cast<std::size_t>(node.b.offset));
}

std::vector<Affine> Tape::differentiate(const Affine& value) {
  most_nodes_ = SIZE_MAX;
  std::vector<Affine> derivatives(nodes_.size());
  // In a whole model a node may have thousands of readers, whose parts wait to be summed at once.
  std::vector<std::pair<Affine, std::int32_t>> parts(1);  // each with the one before it
  std::vector<std::int32_t> last_part(whole() ? nodes_.size() : 0);
  const auto add = [&](const Affine& operand, const Affine& slope) {
    const Affine part = scaled(slope, operand.scale);
    if (!whole()) {
      derivatives[operand.node] = record(Operation::add, derivatives[operand.node], part);
    } else if (part != Affine()) {
      parts.emplace_back(part, std::exchange(last_part[operand.node], parts.size()));
    }
  };
  const auto symbol = [this](const Affine& cell) { return Symbol(this, {cell}); };
  add(value, {.offset = 1});
  std::vector<Affine> terms;
  for (std::int32_t n = value.node; n > 0; --n) {
    if (whole()) {
      terms.clear();
      for (std::int32_t k = last_part[n]; k != 0; k = parts[k].second)
        terms.push_back(parts[k].first);
      derivatives[n] = sum(terms);
    }
    const Affine g = derivatives[n];
    const Node node = nodes_[n];
    if (g == Affine()) continue;
    if (node.operation == Operation::sum) {
      for (const Affine& term : list_of(node)) add(term, g);
    } else if (node.operation == Operation::result) {
      add(node.a, {.offset = 1});  // which marks the call as needed
    } else if (node.operation == Operation::call) {
      terms.assign(1, {.node = n, .scale = 1});
      std::copy_n(derivatives.begin() + n + 1, call_of(node).results, std::back_inserter(terms));
      const Symbol slopes = call({}, terms, call_of(node).count);
      for (std::size_t k = 0; k < slopes.cells().size(); ++k)
        add(list_of(node)[k], slopes.cells()[k]);
    } else {
      const auto [in_a, in_b] = pull_back(node.operation, symbol(node.a), symbol(node.b),
                                          symbol({.node = n, .scale = 1}), symbol(g));
      add(node.a, in_a.cells()[0]);
      add(node.b, in_b.cells()[0]);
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
  cells.reserve(draws * width);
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
