#pragma once

#include <rapidcheck.h>

#include <catch2/catch_test_macros.hpp>
#include <sstream>

namespace gvi {

/// Runs a property with a fixed seed, which `rc::check` does not take.
template <typename Property>
void check_seeded(Property property) {
  rc::detail::TestParams params;
  params.seed = 20240131;
  params.maxSuccess = 300;
  const auto result = rc::detail::checkTestable(property, rc::detail::TestMetadata(), params);
  std::ostringstream message;
  rc::detail::printResultMessage(result, message);
  INFO(message.str());
  CHECK(result.template is<rc::detail::SuccessResult>());
}

}  // namespace gvi
