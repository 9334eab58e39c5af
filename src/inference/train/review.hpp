#pragma once

#include <optional>

#include "gvi/loss/loss.hpp"
#include "gvi/message.hpp"
#include "gvi/nn/forward.hpp"

namespace gvi::detail {

/// Throws NumericalError if a loss that can collapse the noise has. Under any other loss, noise at
/// its floor is only worth a notice.
std::optional<Message> check_noise(const Network& network, const Loss& loss, const Data& data);

/// Evenly spaced rows, at most `count`.
Data thinned(const Data& data, std::int64_t count);

}  // namespace gvi::detail
