#pragma once

#include <string>
#include <vector>

namespace gvi::detail {

/// One kernel of a sum of products, such as "rbf+linear[a,b]*periodic:7[day]".
struct KernelTerm {
  bool multiplies;                   // the term before it, to which it is otherwise added
  std::string name;                  // with its parameter
  std::vector<std::string> columns;  // none means all
};

/// Checks each name against the catalogue.
std::vector<KernelTerm> parse_kernel(const std::string& formula);
std::string kernel_formula(const std::vector<KernelTerm>& terms);
/// A term's columns, from 0. They must be named 1, 2 and so on.
std::vector<std::int64_t> input_numbers(const KernelTerm& term);

}  // namespace gvi::detail
