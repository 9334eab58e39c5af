// The rules for operations that run along some of a tensor's dimensions.

#include <ATen/WrapDimUtils.h>

#include "base/trace/recorder.hpp"

namespace gvi::detail {
namespace {

/// The cells of one line, along the dimensions that are reduced.
struct Line {
  Symbol at(std::size_t k) const { return {&tape, {cells[k]}}; }
  Symbol all() const {
    Cells copy{Affine()};  // GCC takes an empty one for uninitialised
    copy.assign(cells.begin(), cells.end());
    return {&tape, std::move(copy)};
  }
  Symbol sum(const Symbol& terms) const { return {&tape, {tape.sum(terms.cells())}}; }

  /// By halves, so that the tape stays shallow.
  Symbol fold(Operation operation, double sign = 1) const {
    if (cells.size() == 1) return at(0);
    const std::size_t half = cells.size() / 2;
    return sign * apply(operation, sign * Line{tape, cells.first(half)}.fold(operation, sign),
                        sign * Line{tape, cells.subspan(half)}.fold(operation, sign));
  }
  Symbol scan(Operation operation) const {
    Cells totals{cells[0]};
    for (const Affine& cell : cells.subspan(1))
      totals.push_back(tape.record(operation, totals.back(), cell));
    return {&tape, std::move(totals)};
  }
  Symbol log_sum_exp() const {
    Cells some;
    std::ranges::copy_if(cells, std::back_inserter(some),
                         [](const Affine& cell) { return cell.offset != -HUGE_VAL; });
    if (some.empty()) return at(0);
    const Line finite{tape, some};
    if (some.size() < 3) return finite.fold(Operation::log_add_exp);
    // The result does not depend on the shift, so no derivative need pass through it.
    const Symbol top = finite.fold(Operation::maximum).detach();
    return top + sum((finite.all() - top).exp()).log();
  }

  Tape& tape;
  std::span<const Affine> cells;
};

struct LineRule {
  Symbol (*of)(const Line&);
  bool keeps_shape = false;
};

const std::unordered_map<std::string_view, LineRule>& line_rules() {
  using L = const Line&;
  constexpr auto largest = [](L x) { return x.fold(Operation::maximum); };
  constexpr auto least = [](L x) { return x.fold(Operation::maximum, -1); };
  constexpr auto all = [](L x) { return x.sum(x.all().eq(0)).eq(0); };
  constexpr auto any = [](L x) { return x.sum(1 - x.all().eq(0)).gt(0); };
  static const std::unordered_map<std::string_view, LineRule> rules{
      {"sum", {[](L x) { return x.sum(x.all()); }}},
      {"mean", {[](L x) { return x.sum(x.all()) / static_cast<double>(x.cells.size()); }}},
      {"prod", {[](L x) { return x.fold(Operation::multiply); }}},
      {"logsumexp", {[](L x) { return x.log_sum_exp(); }}},
      {"amax", {largest}},
      {"max", {largest}},
      {"amin", {least}},
      {"min", {least}},
      {"all", {all}},
      {"_is_all_true", {all}},
      {"any", {any}},
      {"_is_any_true", {any}},
      {"linalg_vector_norm", {[](L x) { return x.sum(x.all().square()).sqrt(); }}},
      {"cumsum", {[](L x) { return x.scan(Operation::add); }, true}},
      {"cumprod", {[](L x) { return x.scan(Operation::multiply); }, true}},
      {"logcumsumexp", {[](L x) { return x.scan(Operation::log_add_exp); }, true}},
      {"_log_softmax", {[](L x) { return x.all() - x.log_sum_exp(); }, true}},
      {"_softmax", {[](L x) { return (x.all() - x.log_sum_exp()).exp(); }, true}}};
  return rules;
}

}  // namespace

std::vector<Symbol> by_reduction(const Applied& applied) {
  const auto rule = line_rules().find(applied.name);
  if (rule == line_rules().end() ||
      (!applied["ord"].isNone() && applied["ord"].toScalar().toDouble() != 2))
    return {};
  const Tensor x = applied.tensor(0);
  if (x.numel() == 0) return {};
  const c10::IValue& given = applied["dim"];
  std::vector<std::int64_t> dims;
  if (!given.isNone()) dims = given.isInt() ? std::vector{given.toInt()} : given.toIntVector();
  at::maybe_wrap_dims(dims, x.dim());

  // The reduced dimensions go last, so that each line's cells are together.
  const auto is_kept = [&](std::int64_t d) {
    return !dims.empty() && !std::ranges::count(dims, d);
  };
  std::vector<std::int64_t> order(x.dim());
  std::iota(order.begin(), order.end(), 0);
  std::size_t length = 1;
  for (const std::int64_t d : std::ranges::stable_partition(order, is_kept)) length *= x.size(d);
  const torch::AutoGradMode keeps_gradient(true);
  const Cells cells = applied.recorder.read(x.permute(order));
  Cells results;
  for (std::size_t first = 0; first < cells.size(); first += length) {
    const Line line{applied.recorder.tape, std::span(cells).subspan(first, length)};
    results.append(rule->second.of(line).cells());
  }
  if (!rule->second.keeps_shape || results.size() != cells.size()) return {applied.symbol(results)};
  const Tensor places = torch::arange(x.numel(), torch::kLong).view(x.sizes()).permute(order);
  const Tensor flat = places.contiguous();
  Cells ordered(results.size());
  for (std::size_t k = 0; k < results.size(); ++k)
    ordered[flat.const_data_ptr<std::int64_t>()[k]] = results[k];
  return {applied.symbol(ordered)};
}

}  // namespace gvi::detail
