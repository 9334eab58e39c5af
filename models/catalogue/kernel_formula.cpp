#include "catalogue/kernel_formula.hpp"

#include <numeric>
#include <regex>

#include "catalogue/catalogue.hpp"
#include "gvi/models/names.hpp"

namespace gvi {
namespace detail {

std::vector<KernelTerm> parse_kernel(const std::string& formula) {
  require(formula.size() <= 2000, "settings", "the kernel's length", formula.size(),
          "at most 2000 characters");
  static const std::regex term_pattern(R"( *([+*]) *([^\[\]+*() ]+) *(?:\[([^\]]+)\])? *)");
  static const std::regex column_pattern("[^, ](?:[^,]*[^, ])?");
  std::vector<KernelTerm> terms;
  for (std::string rest = "+" + formula; !rest.empty();) {
    std::smatch match;
    if (!std::regex_search(rest, match, term_pattern, std::regex_constants::match_continuous))
      refuse("kernel \"", formula,
             "\": it must be names joined by + and *, each with any columns in square brackets, as "
             "in rbf+periodic[day]");
    kernels().find(match[2]);
    terms.push_back(
        {.multiplies = match[1] == "*",
         .name = match[2],
         .columns = {std::sregex_token_iterator(match[3].first, match[3].second, column_pattern),
                     {}}});
    rest = match.suffix();
  }
  return terms;
}

std::string kernel_formula(const std::vector<KernelTerm>& terms) {
  std::string formula;
  for (const auto& [multiplies, name, columns] : terms) {
    formula += (multiplies ? "*" : "+") + name;
    if (!columns.empty()) formula += "[" + c10::Join(",", columns) + "]";
  }
  return formula.substr(1);
}

std::vector<std::int64_t> input_numbers(const KernelTerm& term) {
  static const std::regex numbered(R"([1-9]\d{0,8})");
  std::vector<std::int64_t> numbers;
  for (const std::string& column : term.columns) {
    if (!std::regex_match(column, numbered))
      refuse("kernel ", term.name, ": a column is \"", column,
             "\", but with no table they are 1, 2 and so on");
    numbers.push_back(std::stoll(column) - 1);
  }
  return numbers;
}

}  // namespace detail

KernelFactory make_kernel(const std::string& name) {
  return [terms = detail::parse_kernel(name)](std::int64_t inputs, const KernelOptions& options) {
    std::vector<Kernel> products;
    for (const detail::KernelTerm& term : terms) {
      const std::vector<std::int64_t> columns = detail::input_numbers(term);
      const std::int64_t width = columns.empty() ? inputs : std::ssize(columns);
      KernelOptions own = options;  // rows lie closer together in fewer columns
      own.lengthscale *= std::sqrt(static_cast<double>(width) / static_cast<double>(inputs));
      Kernel kernel = detail::kernels().find(term.name).make(width, own);
      if (!columns.empty()) kernel = on_columns(kernel, columns);
      if (term.multiplies) {
        products.back() = products.back() * kernel;
      } else {
        products.push_back(kernel);
      }
    }
    return std::accumulate(products.begin() + 1, products.end(), products[0],
                           [](const Kernel& a, const Kernel& b) { return a + b; });
  };
}

}  // namespace gvi
