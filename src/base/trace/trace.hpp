// Records ordinary tensor code onto a tape. Each element of a tensor is a cell, so views, indexing
// and broadcasting are settled while recording, and what depends on no input is a constant.
#pragma once

#include <functional>
#include <span>
#include <stdexcept>

#include "base/tape.hpp"

namespace gvi::detail {

class Recorder;

/// Why code cannot be recorded, as words that can follow "because".
class Untraceable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class Trace {
 public:
  /// The tape must outlive it.
  explicit Trace(Tape& tape);
  ~Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  /// Says what a tensor's elements stand for. It must require a gradient if it is to have one.
  void bind(const Tensor& tensor, const Symbol& cells);
  /// Runs `code` as usual, and records what it does on this thread. If that was not possible, it
  /// throws Untraceable afterwards.
  void record(const std::function<void()>& code);
  /// In row-major order.
  Symbol::Cells cells_of(const Tensor& tensor) const;

  /// A replay is right only while this is 0. It counts the tests of a value, such as those of an
  /// `if`, that come out otherwise than they did when they were recorded.
  Affine surprises() const;
  /// What a test counts for if the code only asserts it, as torch.distributions does its arguments.
  static constexpr double failed_assertion = 0x1p-30;
  /// Whether any value that depends on the inputs had this dtype.
  bool saw(torch::ScalarType dtype) const;

 private:
  std::unique_ptr<Recorder> recorder_;
};

}  // namespace gvi::detail
