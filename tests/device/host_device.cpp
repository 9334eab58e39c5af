#include "device/host_device.hpp"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/impl/alloc_cpu.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <atomic>
#include <set>

namespace gvi::test {
namespace host {

using at::IntArrayRef;
using at::Tensor;
using std::optional;

std::atomic<std::int64_t> waits = 0;
thread_local int depth = 0;  // of operations on the CPU, whose own copies are no waits

void count_wait() { waits += depth == 0 ? 1 : 0; }

struct Allocator final : c10::Allocator {
  c10::DataPtr allocate(std::size_t bytes) override {
    void* data = c10::alloc_cpu(bytes);
    return {data, data, c10::free_cpu, host_device()};
  }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
} allocator;

/// One device, with one stream whose work is always done.
struct Guard final : c10::impl::NoOpDeviceGuardImpl<host_device_type> {
  c10::Device exchangeDevice(c10::Device) const override { return host_device(); }
  c10::Device getDevice() const override { return host_device(); }
  c10::Stream getStream(c10::Device) const noexcept override {
    return c10::Stream(c10::Stream::DEFAULT, host_device());
  }
  c10::Stream getDefaultStream(c10::Device device) const override { return getStream(device); }
  c10::Stream exchangeStream(c10::Stream stream) const noexcept override { return stream; }
  void record(void**, const c10::Stream&, c10::DeviceIndex, c10::EventFlag) const override {}
  void block(void*, const c10::Stream&) const override {}
  bool queryEvent(void*) const override { return true; }
} guard;

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  const at::Generator& getDefaultGenerator(c10::DeviceIndex) const override {
    return at::detail::getDefaultCPUGenerator();
  }
} hooks;

/// The same memory, as a CPU tensor.
Tensor as_cpu(const Tensor& t) {
  if (t.is_cpu()) return t;
  const auto options = t.options().device(at::kCPU);
  if (t.numel() == 0) return at::empty(t.sizes(), options);
  return at::from_blob(t.data_ptr(), t.sizes(), t.strides(), options);
}

Tensor as_device(const Tensor& t) { return t.defined() ? t.to(host_device(), true) : t; }

constexpr c10::DispatchKeySet keys(c10::DispatchKey::PrivateUse1);

Tensor empty(IntArrayRef sizes, optional<at::ScalarType> dtype, optional<at::Layout>,
             optional<at::Device>, optional<bool>, optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(sizes, &allocator, keys, c10::dtype_or_default(dtype), format);
}

Tensor empty_strided(IntArrayRef sizes, IntArrayRef strides, optional<at::ScalarType> dtype,
                     optional<at::Layout>, optional<at::Device>, optional<bool>) {
  return at::detail::empty_strided_generic(sizes, strides, &allocator, keys,
                                           c10::dtype_or_default(dtype));
}

const Tensor& resize(const Tensor& t, IntArrayRef sizes, optional<at::MemoryFormat>) {
  if (t.sizes() != sizes) t.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  const c10::Storage& storage = t.storage();
  if (const std::size_t bytes = (t.numel() + t.storage_offset()) * t.itemsize();
      bytes > storage.nbytes()) {
    c10::DataPtr larger = allocator.allocate(bytes);
    if (storage.nbytes() > 0) std::memcpy(larger.get(), storage.data(), storage.nbytes());
    storage.set_data_ptr_noswap(std::move(larger));
    storage.set_nbytes(bytes);
  }
  return t;  // NOLINT(bugprone-return-const-ref-from-parameter): the operator's signature
}

Tensor copy(const Tensor& from, const Tensor& to, bool non_blocking) {
  if (from.is_cpu() != to.is_cpu() && !non_blocking) count_wait();
  // A copy to the CPU that was not waited for never arrives, so that reading it cannot pass.
  const bool is_late = non_blocking && !from.is_cpu() && to.is_cpu() && depth == 0;
  if (is_late) return to.fill_(to.is_floating_point() ? NAN : 0);
  as_cpu(to).copy_(as_cpu(from));
  return to;
}

Tensor copy_and_resize(const Tensor& from, const Tensor& to) {
  return host::copy(from, host::resize(to, from.sizes(), {}), true);
}

at::Scalar item(const Tensor& t) {
  count_wait();
  return as_cpu(t).item();
}

bool is_compatible(const Tensor&, const Tensor&) { return true; }

/// Scalars, and the indices of an indexing operation, may stay on the CPU.
void refuse_mixed_devices(const std::string& name, at::ArrayRef<c10::IValue> arguments) {
  if (name == "aten::index" || name.find("index_put") != std::string::npos)
    arguments = arguments.slice(0, 1);
  for (const c10::IValue& argument : arguments) {
    const std::vector<Tensor> tensors = argument.isTensor()       ? std::vector{argument.toTensor()}
                                        : argument.isTensorList() ? argument.toTensorVector()
                                                                  : std::vector<Tensor>();
    for (const Tensor& t : tensors)
      TORCH_CHECK(!t.defined() || !t.is_cpu() || t.dim() == 0, "mixed devices in ", name);
  }
}

void run_on_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  static const std::set<std::string> waiting{"aten::nonzero",  "aten::masked_select",
                                             "aten::equal",    "aten::_linalg_svd",
                                             "aten::bincount", "aten::_linalg_eigh"};
  refuse_mixed_devices(op.schema().name(), torch::jit::last(stack, op.schema().arguments().size()));
  if (waiting.contains(op.schema().name())) count_wait();
  ++depth;
  const auto leave = c10::make_scope_exit([] { --depth; });
  at::native::cpu_fallback(op, stack);
}

Tensor convolve(const Tensor& x, const Tensor& weight, const optional<Tensor>& bias,
                IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation, bool transposed,
                IntArrayRef output_padding, std::int64_t groups) {
  return as_device(at::convolution(as_cpu(x), as_cpu(weight),
                                   bias && bias->defined() ? as_cpu(*bias) : Tensor(), stride,
                                   padding, dilation, transposed, output_padding, groups));
}

std::tuple<Tensor, Tensor, Tensor> convolve_backward(const Tensor& gradient, const Tensor& x,
                                                     const Tensor& weight, IntArrayRef stride,
                                                     IntArrayRef padding, IntArrayRef dilation,
                                                     bool transposed, IntArrayRef output_padding,
                                                     std::int64_t groups,
                                                     std::array<bool, 3> wanted) {
  const auto [of_x, of_weight, of_bias] = at::convolution_backward(
      as_cpu(gradient), as_cpu(x), as_cpu(weight), std::vector{weight.size(0)}, stride, padding,
      dilation, transposed, output_padding, groups, wanted);
  return {as_device(of_x), as_device(of_weight), as_device(of_bias)};
}

// Autograd counts the devices at its first backward pass, so this one must exist from the start.
TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  c10::register_privateuse1_backend("host");
  c10::SetAllocator(host_device_type, &allocator);
  at::RegisterPrivateUse1HooksInterface(&hooks);
  const c10::impl::DeviceGuardImplRegistrar registrar(host_device_type, &guard);
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&run_on_cpu>());
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", host::empty);
  library.impl("empty_strided", host::empty_strided);
  library.impl("resize_", host::resize);
  library.impl("_copy_from", host::copy);
  library.impl("_copy_from_and_resize", copy_and_resize);
  library.impl("_local_scalar_dense", host::item);
  library.impl("_has_compatible_shallow_copy_type", is_compatible);
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("view", at::native::view);
  library.impl("_reshape_alias", at::native::_reshape_alias);
  library.impl("unfold", at::native::unfold);
  library.impl("view_as_real", at::native::view_as_real);
  library.impl("view_as_complex", at::native::view_as_complex);
  library.impl("convolution_overrideable", convolve);
  library.impl("convolution_backward_overrideable", convolve_backward);
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) {
  library.impl("_has_compatible_shallow_copy_type", is_compatible);
}

}  // namespace host

std::int64_t device_waits() { return host::waits; }

}  // namespace gvi::test
