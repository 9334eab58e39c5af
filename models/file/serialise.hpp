#pragma once

#include <nlohmann/json.hpp>

#include "inference/posterior/stored.hpp"
#include "model/state.hpp"

namespace gvi::detail {

Json settings_to_json(const Settings& settings);
/// A missing key takes its default. An unknown one is passed over: had it mattered, the file would
/// have a newer version.
Settings settings_from_json(const Json& json);

/// Every tensor of a model but its curves and discounted rows, by its name in the file.
std::map<std::string, Tensor> named_tensors(const ModelState& state);
std::vector<double> to_list(const Tensor& tensor);

/// [epochs, 2]: the loss and the divergence.
Tensor history_to_tensor(const std::vector<Epoch>& history);
std::vector<Epoch> history_from_tensor(const Tensor& tensor);

/// Parses a description, refusing nesting deep enough to exhaust the stack.
Json parse_description(const Archive& archive);

/// Checks everything, so the archive may be untrusted.
Model model_from_archive(const Archive& archive, const std::string& source);

}  // namespace gvi::detail
