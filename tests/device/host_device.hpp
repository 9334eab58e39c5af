#pragma once

#include <c10/core/Device.h>

#include <cstdint>

/// An accelerator in host memory, so that code for devices is tested with no GPU. Like CUDA, it
/// refuses an operation that mixes its tensors with the CPU's.
namespace gvi::test {

constexpr c10::DeviceType host_device_type = c10::kPrivateUse1;
inline c10::Device host_device() { return {host_device_type, 0}; }

/// How often a real device would have made the CPU wait for it so far.
std::int64_t device_waits();

}  // namespace gvi::test
