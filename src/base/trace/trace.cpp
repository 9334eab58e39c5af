// How a trace hears of LibTorch's operations.

#include <torch/library.h>

#include "base/trace/recorder.hpp"

namespace gvi::detail {
namespace {

/// PyTorch keeps this key for torchdistX, and has no use for it itself. It comes before autograd.
constexpr c10::DispatchKey trace_key = c10::DispatchKey::DeferredInit;

thread_local Recorder* active_recorder = nullptr;

void intercept(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  const auto run = [&] {
    op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, trace_key),
                       stack);
  };
  // An operation that is written in terms of others is recorded as those.
  if (active_recorder == nullptr || !active_recorder->failure.empty() ||
      (op.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd) &&
       !op.hasKernelForDispatchKey(c10::DispatchKey::CPU)))
    return run();
  const c10::impl::ExcludeDispatchKeyGuard unheard(trace_key);
  active_recorder->take(op, *stack, run);
}

/// Takes the key for good at its first call, unless another library has it.
bool holds_key() {
  static const bool holds = [] {
    if (c10::Dispatcher::singleton().hasBackendFallbackForDispatchKey(trace_key)) return false;
    static torch::Library library(torch::Library::IMPL, "_", trace_key, __FILE__, __LINE__);
    library.fallback(torch::CppFunction::makeFromBoxedFunction<&intercept>());
    return true;
  }();
  return holds;
}

}  // namespace

Trace::Trace(Tape& tape) : recorder_(std::make_unique<Recorder>(tape)) { tape.is_traced = true; }
Trace::~Trace() = default;

void Trace::bind(const Tensor& tensor, const Symbol& cells) {
  recorder_->write(tensor, cells.cells());
}

void Trace::record(const std::function<void()>& code) {
  if (!holds_key()) throw Untraceable("another library has taken LibTorch's hook for recording");
  struct Listening {
    ~Listening() { active_recorder = outer; }
    Recorder* outer;
  };
  const Listening listening{std::exchange(active_recorder, recorder_.get())};
  const c10::impl::IncludeDispatchKeyGuard heard(trace_key);
  code();
  if (!recorder_->failure.empty()) throw Untraceable(recorder_->failure);
}

Symbol::Cells Trace::cells_of(const Tensor& tensor) const { return recorder_->read(tensor); }
Affine Trace::surprises() const { return recorder_->tape.sum(recorder_->surprises); }
bool Trace::saw(torch::ScalarType dtype) const { return recorder_->dtypes.contains(dtype); }

}  // namespace gvi::detail
