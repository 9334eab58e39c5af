// The rules for products of small matrices, and the call that serves for anything else.

#include "base/error.hpp"
#include "base/trace/recorder.hpp"

namespace gvi::detail {
namespace {

/// Past these, BLAS is faster than a tape. A constant matrix's products only scale a sum's terms.
constexpr std::int64_t most_products = 10'000;
constexpr std::int64_t most_terms = 500'000;

/// A batch of matrices.
struct Matrices {
  const Affine& operator()(std::int64_t b, std::int64_t i, std::int64_t j) const {
    return cells[b * rows * columns + i * columns + j];
  }

  Cells cells;
  std::int64_t rows;
  std::int64_t columns;
};

/// `first` is the place of the left factor among the arguments.
Symbol product(const Applied& applied, std::size_t first) {
  Recorder& recorder = applied.recorder;
  const Tensor left = applied.tensor(first);
  const Tensor right = applied.tensor(first + 1);
  const std::int64_t inner = left.size(-1);
  const std::int64_t count = applied.results[0].numel();
  if (count * inner >
      (recorder.depends(left) && recorder.depends(right) ? most_products : most_terms))
    return {};
  const Matrices a{recorder.read(left), left.dim() > 1 ? left.size(-2) : 1, inner};
  const Matrices b{recorder.read(right), inner, right.dim() > 1 ? right.size(-1) : 1};
  Cells cells;
  std::vector<Affine> terms(inner);
  for (std::int64_t at = 0; at < count; ++at) {
    const std::int64_t batch = at / (a.rows * b.columns);
    for (std::int64_t k = 0; k < inner; ++k) {
      terms[k] = recorder.tape.record(Operation::multiply, a(batch, at / b.columns % a.rows, k),
                                      b(batch, k, at % b.columns));
    }
    cells.push_back(recorder.tape.sum(terms));
  }
  if (first == 0) return applied.symbol(cells);
  const at::IntArrayRef shape = applied.results[0].sizes();
  return applied.cells(applied["beta"], shape) * applied.cells(applied.arguments[0], shape) +
         applied.cells(applied["alpha"], shape) * applied.symbol(cells);
}

}  // namespace

std::vector<Symbol> by_algebra(const Applied& applied) {
  const std::string_view name = applied.name;
  Symbol value;
  if (name == "mm" || name == "bmm" || name == "mv" || name == "dot") value = product(applied, 0);
  if (name == "addmm" || name == "addmv" || name == "baddbmm") value = product(applied, 1);
  if (name == "trace") {
    const torch::AutoGradMode keeps_gradient(true);
    Recorder& recorder = applied.recorder;
    value = applied.symbol({recorder.tape.sum(recorder.read(applied.tensor(0).diagonal()))});
  }
  return value.defined() ? std::vector{value} : std::vector<Symbol>();
}

std::vector<Symbol> by_call(const Applied& applied) {
  const c10::OperatorHandle& op = applied.op;
  // An operation from another library may be written in Python, and so need its lock.
  if (op.schema().is_mutable() || !op.schema().name().starts_with("aten::") ||
      op.hasTag(at::Tag::dynamic_output_shape) || op.hasTag(at::Tag::data_dependent_output))
    throw Untraceable(text("it calls ", applied.name, ", which has no rule"));
  Cells operands;
  std::vector<bool> is_operand;
  torch::jit::Stack arguments;
  for (const c10::IValue& argument : applied.arguments) {
    arguments.push_back(with_tensors(argument, [&](const Tensor& t) {
      is_operand.push_back(applied.recorder.depends(t));
      if (is_operand.back()) operands.append(applied.recorder.read(t));
      return t.detach().clone();
    }));
  }
  const auto function = [op, arguments, is_operand](const Tensor& flat) {
    torch::jit::Stack stack;
    std::size_t k = 0;
    std::int64_t used = 0;
    for (const c10::IValue& argument : arguments) {
      stack.push_back(with_tensors(argument, [&](const Tensor& t) {
        if (!is_operand[k++]) return t;
        const Tensor part = flat.narrow(0, std::exchange(used, used + t.numel()), t.numel());
        return part.view(t.sizes()).to(t.scalar_type());
      }));
    }
    op.callBoxed(stack);
    std::vector<Tensor> parts;
    for (const c10::IValue& result : stack)
      each_tensor(result, [&](const Tensor& t) { parts.push_back(t.flatten().to(flat.dtype())); });
    return parts.size() == 1 ? parts[0] : torch::cat(parts);
  };
  std::int64_t count = 0;
  for (const Tensor& result : applied.results) count += result.numel();
  const Symbol all = applied.recorder.tape.call(function, operands, count);
  std::vector<Symbol> results;
  const Affine* next = all.cells().begin();
  for (const Tensor& result : applied.results) {
    results.push_back(applied.symbol(Cells(next, next + result.numel())));
    next += result.numel();
  }
  return results;
}

}  // namespace gvi::detail
