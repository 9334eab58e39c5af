#include "base/draws.hpp"

#include "base/tape.hpp"
#include "gvi/random.hpp"

namespace gvi::detail {
namespace {

Symbol folded_copies(Operation operation, const Symbol& x, std::int64_t copies) {
  const std::int64_t draws = x.draws() / copies;
  Symbol result = draws_from(x, 0, draws);
  for (std::int64_t k = 1; k < copies; ++k)
    result = apply(operation, result, draws_from(x, k * draws, draws));
  return result;
}

}  // namespace

Tensor normal_like(const Tensor& like, std::int64_t copies) {
  std::vector<std::int64_t> shape = like.sizes().vec();
  if (copies > 1) shape.at(0) *= copies;
  return normal(shape, like.options());
}

Symbol normal_like(const Symbol& like, std::int64_t copies) {
  return like.tape() != nullptr ? like.tape()->noise(like.size(-1), like.draws() * copies)
                                : Symbol();
}

Tensor mean_of_copies(const Tensor& x, std::int64_t copies) {
  return x.unflatten(0, {copies, -1}).mean(0);
}

Symbol mean_of_copies(const Symbol& x, std::int64_t copies) {
  return folded_copies(Operation::add, x, copies) / static_cast<double>(copies);
}

Symbol log_mean_exp(const Symbol& x) {
  if (x.draws() == 1) return x;
  const Symbol top = folded_copies(Operation::maximum, x, x.draws()).detach();
  return top + mean_of_draws((x - top).exp()).log();
}

Symbol draws_from(const Symbol& x, std::int64_t first, std::int64_t count) {
  if (!x.defined()) return {};
  const std::int64_t width = x.size(-1);
  Symbol::Cells cells;
  for (std::int64_t k = first; k < first + count; ++k) {
    const auto* start = x.cells().begin() + k % x.draws() * width;
    cells.append(start, start + width);
  }
  return {x.tape(), std::move(cells), count};
}

Symbol joined_draws(const Symbol& a, const Symbol& b) {
  if (!a.defined() || !b.defined()) return {};
  Symbol::Cells cells = a.cells();
  cells.append(b.cells());
  return {a.tape(), std::move(cells), a.draws() + b.draws()};
}

}  // namespace gvi::detail
