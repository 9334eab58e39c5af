#include "base/trace/recorder.hpp"

#include <ATen/ExpandUtils.h>

#include "base/error.hpp"

namespace gvi::detail {
namespace {

constexpr std::int64_t most_cells = 8'000'000;
constexpr const char* too_large = "its operations are so large that LibTorch runs them as fast";

/// Calls `visit` with the place in memory of each element, in row-major order.
void each_place(const Tensor& tensor, at::IntArrayRef shape, const auto& visit) {
  const auto geometry = at::inferExpandGeometry_dimvector(tensor.sizes(), tensor.strides(), shape);
  at::DimVector index(shape.size(), 0);
  std::int64_t place = tensor.storage_offset();
  for (std::int64_t left = c10::multiply_integers(shape); left > 0; --left) {
    visit(place);
    for (std::size_t d = shape.size(); d-- > 0;) {
      place += geometry.strides[d];
      if (++index[d] < shape[d]) break;
      place -= geometry.strides[d] * std::exchange(index[d], 0);
    }
  }
}

/// The same, with each element's value.
void each_value(const Tensor& tensor, at::IntArrayRef shape, const auto& visit) {
  if (!tensor.is_cpu() || tensor.layout() != torch::kStrided || tensor.is_complex())
    throw Untraceable("it uses a tensor that is sparse, complex or not on the CPU");
  const torch::NoGradGuard no_grad;
  const Tensor values = tensor.resolve_neg().to(torch::kFloat64);
  const auto* first = static_cast<const double*>(values.storage().data());
  each_place(values, shape,
             [&](std::int64_t place) { visit(first == nullptr ? 0 : first[place]); });
}

bool is_flat(Operation operation) {
  return operation == Operation::greater || operation == Operation::equal ||
         operation == Operation::detach || operation == Operation::sign;
}

/// As rules know it: with no namespace, and with no mark of working in place.
std::string_view plain_name(const c10::OperatorHandle& op) {
  std::string_view name = op.schema().name();
  if (name.starts_with("aten::")) name.remove_prefix(6);
  if (name.ends_with('_') && !name.ends_with("__")) name.remove_suffix(1);
  return name;
}

}  // namespace

void each_tensor(const c10::IValue& value, const std::function<void(const Tensor&)>& visit) {
  if (value.isTensor() && value.toTensor().defined()) visit(value.toTensor());
  if (!value.isList()) return;
  for (const c10::IValue& item : value.toListRef()) each_tensor(item, visit);
}

c10::IValue with_tensors(const c10::IValue& value,
                         const std::function<Tensor(const Tensor&)>& replace) {
  if (value.isTensor() && value.toTensor().defined()) return replace(value.toTensor());
  if (!value.isList()) return value;
  const c10::impl::GenericList list = value.toList().copy();
  for (std::size_t k = 0; k < list.size(); ++k) list.set(k, with_tensors(list.get(k), replace));
  return list;
}

const c10::IValue& Applied::operator[](std::string_view argument) const {
  static const c10::IValue none;
  const auto place = op.schema().argumentIndexWithName(std::string(argument));
  return place ? arguments[*place] : none;
}

Symbol Applied::cells(const c10::IValue& value, at::IntArrayRef shape) const {
  return symbol(value.isTensor() ? recorder.read(value.toTensor(), shape)
                                 : Cells{{.offset = value.toScalar().toDouble()}});
}

torch::jit::Stack Applied::again(torch::jit::Stack others) const {
  const torch::NoGradGuard no_grad;
  op.callBoxed(others);
  return others;
}

bool Recorder::depends(const Tensor& tensor) const {
  return tensor.has_storage() && memories_.contains(tensor.storage().unsafeGetStorageImpl());
}

Cells Recorder::read(const Tensor& tensor, at::IntArrayRef shape) const {
  if (c10::multiply_integers(shape) > most_cells / 4) throw Untraceable(too_large);
  Cells cells;
  cells.reserve(c10::multiply_integers(shape));
  if (!depends(tensor)) {
    each_value(tensor, shape, [&](double value) { cells.push_back({.offset = value}); });
    return cells;
  }
  const Memory& memory = memories_.at(tensor.storage().unsafeGetStorageImpl());
  if (memory.dtype != tensor.scalar_type() || tensor.is_neg())
    throw Untraceable("it reads a tensor's memory as another type");
  const bool is_detached = tensor.is_floating_point() && !tensor.requires_grad();
  each_place(tensor, shape, [&](std::int64_t place) {
    const Affine& cell = place < std::ssize(memory.cells) ? memory.cells[place] : unknown_cell;
    if (cell == unknown_cell) throw Untraceable("it uses the place of a largest or least value");
    cells.push_back(is_detached && cell.scale != 0 && !is_flat(tape.nodes()[cell.node].operation)
                        ? tape.record(Operation::detach, cell)
                        : cell);
  });
  return cells;
}

Recorder::Memory& Recorder::memory_of(const Tensor& tensor, bool keeps_values) {
  if (!tensor.is_cpu() || tensor.layout() != torch::kStrided || tensor.is_complex())
    throw Untraceable("it makes a tensor that is sparse, complex or not on the CPU");
  const auto size = static_cast<std::int64_t>(tensor.storage().nbytes()) / tensor.element_size();
  Memory& memory = memories_[tensor.storage().unsafeGetStorageImpl()];
  const bool is_new = !memory.storage;
  cells_written_ += size - std::ssize(memory.cells);
  if (cells_written_ > most_cells) throw Untraceable(too_large);
  if (is_new) memory = {tensor.storage(), tensor.scalar_type(), {}};
  if (is_new && keeps_values) {
    each_value(tensor.detach().as_strided({size}, {1}, 0), {size},
               [&](double value) { memory.cells.push_back({.offset = value}); });
  }
  memory.cells.resize(size, unknown_cell);
  dtypes.insert(tensor.scalar_type());
  return memory;
}

void Recorder::write(const Tensor& tensor, std::span<const Affine> cells) {
  if (cells.size() != 1 && std::ssize(cells) != tensor.numel())
    throw Untraceable(tape.full() ? too_large : "one of its operations has an unusual shape");
  Memory& memory = memory_of(tensor, /*keeps_values=*/tensor.nbytes() < tensor.storage().nbytes());
  std::size_t k = 0;
  each_place(tensor, tensor.sizes(),
             [&](std::int64_t place) { memory.cells[place] = cells[cells.size() > 1 ? k++ : 0]; });
}

void Recorder::pin(const Tensor& tensor) {
  if (!depends(tensor)) return;
  const Cells cells = read(tensor);
  const double weight = tensor.is_same(assertion_) ? Trace::failed_assertion : 1;
  const Affine* cell = cells.begin();
  each_value(tensor, tensor.sizes(), [&](double value) {
    const Affine same = tape.record(Operation::equal, *cell++, {.offset = value});
    surprises.push_back({same.node, -weight * same.scale, weight * (1 - same.offset)});
  });
}

void Recorder::take(const c10::OperatorHandle& op, torch::jit::Stack& stack,
                    const std::function<void()>& run) {
  const c10::FunctionSchema& schema = op.schema();
  const auto first = stack.end() - std::ssize(schema.arguments());
  bool matters = false;
  for (const c10::IValue& value : std::span(first, stack.end()))
    each_tensor(value, [&](const Tensor& t) { matters = matters || depends(t); });
  if (op.hasTag(at::Tag::nondeterministic_seeded)) failure = "it draws random numbers";
  if (!matters || op.hasTag(at::Tag::inplace_view)) return run();

  // The code goes on after a failure, since it may not expect an exception here.
  const auto attempt = [&](const auto& work) {
    try {
      if (failure.empty()) work();
    } catch (const Untraceable& error) {
      failure = error.what();
    }
  };
  const torch::jit::Stack arguments(first, stack.end());
  attempt([&] {
    for (std::size_t k = 0; k < arguments.size(); ++k) {
      const c10::AliasInfo* alias = schema.arguments()[k].alias_info();
      if (alias != nullptr && alias->isWrite())  // its constants must be read before they change
        each_tensor(arguments[k], [&](const Tensor& t) { memory_of(t, /*keeps_values=*/true); });
    }
  });
  run();
  attempt([&] { note(op, arguments, std::span(stack).last(schema.returns().size())); });
}

void Recorder::note(const c10::OperatorHandle& op, const torch::jit::Stack& arguments,
                    std::span<const c10::IValue> results) {
  const std::string_view name = plain_name(op);
  std::vector<Tensor> made;
  for (const c10::IValue& result : results)
    each_tensor(result, [&](const Tensor& t) { made.push_back(t); });
  if (name == "_local_scalar_dense") {
    if (arguments[0].toTensor().is_floating_point())
      throw Untraceable("it takes a value that depends on the parameters out of its tensor");
    return pin(arguments[0].toTensor());
  }
  if (name == "_is_all_true") assertion_ = made[0];
  if (name == "equal") return pin(arguments[0].toTensor()), pin(arguments[1].toTensor());
  // A failed factorisation gives NaN in a replay, so its check need not be kept.
  if (name.ends_with("_like") || name.starts_with("new_") || name == "_linalg_check_errors" ||
      name == "is_same_size")
    return;
  if (made.empty()) throw Untraceable(text("it calls ", name, ", which has no rule"));
  const bool writes = op.schema().is_mutable();
  if (std::ranges::all_of(made, [&](const Tensor& t) {
        return t.numel() == 0 || (!writes && depends(t));  // a view
      }))
    return;

  ++operations_;
  const Applied applied{*this, op, name, arguments, made};
  std::vector<Symbol> cells;
  for (const auto rule : {by_element, by_reduction, by_algebra, by_factors, by_movement}) {
    if (cells.empty()) cells = rule(applied);
  }
  if (cells.empty()) {
    // Each call costs more than the same operation would under autograd.
    if (!tape.whole() || ++calls_ > 16 + operations_ / 8)
      throw Untraceable(text("it often calls ", name, ", which has no rule"));
    cells = by_call(applied);
  }
  if (tape.full()) throw Untraceable(too_large);
  cells.resize(made.size(), applied.symbol({unknown_cell}));
  for (std::size_t k = 0; k < made.size(); ++k) write(made[k], cells[k].cells());
}

}  // namespace gvi::detail
