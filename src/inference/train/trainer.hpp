#pragma once

#include "gvi/train/fit.hpp"
#include "layers/step.hpp"

namespace gvi::detail {

/// Runs the plan's epochs over `rows` rows.
FitSummary train(Step& step, std::int64_t rows, const Plan& plan, const FitOptions& options);

/// Adds a message to the summary, in both of its forms.
inline void add_message(FitSummary& summary, Message message) {
  summary.notices.push_back(message.sentence());
  summary.messages.push_back(std::move(message));
}

}  // namespace gvi::detail
