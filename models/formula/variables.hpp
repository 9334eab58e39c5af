// The values of a formula's variables, on encoded rows.
#pragma once

#include <functional>
#include <map>

#include "formula/terms.hpp"
#include "gvi/piece.hpp"
#include "table/encode/schema.hpp"

namespace gvi::detail {

/// What the training rows settled for each variable that needs it, such as levels or knots.
using Learned = std::map<std::string, std::vector<double>>;

/// Named columns, `[rows, names]`.
struct NamedColumns {
  Tensor values;
  std::vector<std::string> names;
  bool is_factor = false;  // whether they are the indicators of all its levels
};

/// Adds the columns that a variable reads, with the strictest use of each.
void note_columns(const Expression& variable, NamedColumn::Use use, std::vector<NamedColumn>& all);

class Variables {
 public:
  /// `x` and `y` hold the encoding's inputs and targets, and either may be undefined. With
  /// `learning`, which must be `learned`, it adds what is not yet there.
  Variables(const ExpandedFormula& formula, const Encoding& encoding, Tensor x, Tensor y,
            const Learned& learned, Learned* learning = nullptr);

  std::int64_t rows() const { return (x_.defined() ? x_ : y_).size(0); }
  /// Arithmetic on columns of numbers, `[rows]`.
  Tensor number(const Expression& e) const;
  /// A factor's indicators, a polynomial's columns, or one number.
  NamedColumns columns(const Expression& variable) const;
  /// What a smooth adds to its straight part, `[rows, any]`. Its penalty is the coefficients'
  /// squares.
  Tensor wiggles(const Expression& smooth) const;
  /// Each row's level, or a negative number of its own for a new one, and the levels' names.
  std::pair<Tensor, std::int64_t> levels(const GroupTerm& group) const;
  std::vector<std::string> level_names(const GroupTerm& group) const;

  /// The numbers that are stored under `key`, as `[any, width]`.
  Tensor remembered(const std::string& key, std::int64_t width,
                    const std::function<Tensor()>& learn) const;
  /// Refuses a call with fewer or more unlabelled arguments, or with another label.
  void check_call(const Expression& call, std::size_t least, std::size_t most,
                  std::initializer_list<std::string_view> labels = {}) const;

 private:
  std::pair<const ColumnCode*, Tensor> column(const Expression& e) const;
  Tensor compared(const Expression& e) const;
  NamedColumns factor(const Expression& variable) const;
  NamedColumns polynomial(const Expression& call) const;
  std::int64_t whole_argument(const Expression* given, std::int64_t usual, std::int64_t least,
                              std::int64_t most) const;

  const ExpandedFormula& formula_;
  const Schema& schema_;
  Tensor x_;
  Tensor y_;
  const Learned& learned_;
  Learned* learning_;
};

}  // namespace gvi::detail
