// The rules for operations that only move elements about, or add them at given places. LibTorch
// works out the places: it runs the operation again, on the cells' numbers.

#include <bit>

#include "base/trace/recorder.hpp"

namespace gvi::detail {
namespace {

/// A cell's number goes in the low bits of a float that no model would use.
constexpr std::uint64_t cell_tag = 0x7FEA'5CE1ULL << 32U;

bool holds_places(const c10::Argument& argument) {
  return argument.name() == "index" || argument.name() == "indices" || argument.name() == "mask";
}

Symbol moved(const Applied& applied) {
  Cells known;
  const auto numbered = [&](const Tensor& t) {
    Tensor numbers = torch::empty(t.sizes(), torch::kFloat64);
    auto* number = numbers.data_ptr<double>();
    for (const Affine& cell : applied.recorder.read(t)) {
      *number++ = std::bit_cast<double>(cell_tag | known.size());
      known.push_back(cell);
    }
    return numbers;
  };
  torch::jit::Stack stack = applied.arguments;
  for (std::size_t k = 0; k < stack.size(); ++k) {
    if (!holds_places(applied.op.schema().arguments()[k]))
      stack[k] = with_tensors(stack[k], numbered);
  }
  const Tensor result = applied.again(std::move(stack))[0].toTensor().contiguous();
  Cells cells;
  for (const double value : std::span(result.const_data_ptr<double>(), result.numel())) {
    const std::uint64_t number = std::bit_cast<std::uint64_t>(value) ^ cell_tag;
    cells.push_back(number < known.size() ? known[number] : Affine{.offset = value});
  }
  return applied.symbol(cells);
}

Symbol accumulated(const Applied& applied) {
  const Tensor self = applied.tensor(0);
  const Tensor all = torch::arange(self.numel(), torch::kLong).view(self.sizes());
  Tensor places;
  Symbol parts;
  if (applied.name == "index_put") {
    places = all.index(applied["indices"].toOptionalTensorList());
    parts = applied.cells(applied["values"], places.sizes());
  } else if (applied.name == "index_add") {
    places = all.index_select(applied["dim"].toInt(), applied["index"].toTensor());
    parts = applied.cells(applied["alpha"], {}) * applied.cells(applied["source"], places.sizes());
  } else {
    places = all.gather(applied["dim"].toInt(), applied["index"].toTensor());
    if (places.sizes() != applied["src"].toTensor().sizes()) return {};
    parts = applied.cells(applied["src"], places.sizes());
  }
  places = places.contiguous();
  Cells cells = applied.recorder.read(self);
  std::vector<Cells> terms(cells.size());
  for (std::size_t k = 0; k < parts.cells().size(); ++k)
    terms[places.const_data_ptr<std::int64_t>()[k]].push_back(parts.cells()[k]);
  for (std::size_t k = 0; k < cells.size(); ++k) {
    terms[k].push_back(cells[k]);
    cells[k] = applied.recorder.tape.sum(terms[k]);
  }
  return applied.symbol(cells);
}

}  // namespace

std::vector<Symbol> by_movement(const Applied& applied) {
  static const std::set<std::string_view> moves{"block_diag",
                                                "cat",
                                                "constant_pad_nd",
                                                "diag_embed",
                                                "diagonal_scatter",
                                                "embedding",
                                                "flip",
                                                "gather",
                                                "index",
                                                "index_copy",
                                                "index_fill",
                                                "index_put",
                                                "index_select",
                                                "masked_scatter",
                                                "masked_select",
                                                "repeat",
                                                "roll",
                                                "scatter",
                                                "select_scatter",
                                                "slice_scatter",
                                                "stack",
                                                "take",
                                                "tril",
                                                "triu"};
  const bool adds = applied.name == "index_add" || applied.name == "scatter_add" ||
                    applied["accumulate"].toOptional<bool>().value_or(false);
  if ((!adds && !moves.contains(applied.name)) || !applied["reduce"].isNone()) return {};
  for (std::size_t k = 0; k < applied.arguments.size(); ++k) {
    if (holds_places(applied.op.schema().arguments()[k]))
      each_tensor(applied.arguments[k], [&](const Tensor& t) { applied.recorder.pin(t); });
  }
  const Symbol value = adds ? accumulated(applied) : moved(applied);
  return value.defined() ? std::vector{value} : std::vector<Symbol>();
}

}  // namespace gvi::detail
