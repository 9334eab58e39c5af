#pragma once

#include "formula/formula.hpp"
#include "formula/matrix.hpp"
#include "gvi/models/model.hpp"
#include "prepare/features.hpp"
#include "table/io/archive.hpp"

namespace gvi::detail {

/// Encoded, unscaled rows that have a target, in float64.
struct Dataset {
  Encoding encoding;
  Tensor x;            // [rows, inputs]
  Tensor y;            // [rows, targets]
  Tensor lines;        // [rows]
  Tensor groups = {};  // [rows], for validation, if they were named; so is the next
  Tensor times = {};
  std::string source = {};  // the file that `lines` count in; empty for tensors
  /// The format version whose rules prepare these rows. A checkpoint's weights suit only the inputs
  /// that they were fitted to. Before 3, no category is pooled and no statistic rounded. In 1, no
  /// wild input is tamed either.
  int rules = newest_format_version;

  Tensor weights = {};  // [rows], all positive, if they were named
  RowColumns named = {};
  /// If there is one, the encoding and the inputs are those of its design.
  std::shared_ptr<const Formula> formula = {};
  std::uint32_t checksum = 0;  // of the rows before that

  bool is_mixed() const { return formula && formula->is_mixed(); }
  std::int64_t rows() const { return x.size(0); }
  bool has_classes() const { return !encoding.classes().empty(); }
  /// Whether its last rows were made up by an earlier model, and so have no line.
  bool is_replayed() const { return rows() > 0 && lines[-1].item<std::int64_t>() == 0; }
  Dataset select(const Tensor& rows) const;
  /// Less the rows whose new weight is 0.
  Dataset with_weights(const Tensor& others) const;
};

/// Refuses, by its line, an unscaled target that the likelihood cannot give.
void check_targets(const Table& table, const Tensor& y, const Encoding& encoding,
                   const Settings& settings);
/// A table's targets, by the formula if there is one.
Tensor targets_of(const Table& table, const Encoding& encoding, const Formula* formula);
Dataset encode_rows(const Table& table, const Encoding& encoding, const RowColumns& named,
                    const OnMessage& tell = {});
/// Rows that lack an input are left out.
Dataset encode_rows(const Table& table, const std::shared_ptr<const Formula>& formula,
                    const RowColumns& named, const OnMessage& tell);
/// An update passes the `earlier` model's formula, if that has one.
Dataset make_dataset(const Table& table, EncodingOptions columns, const Settings& settings,
                     const RunOptions& run, int rules = newest_format_version,
                     const std::shared_ptr<const Formula>& earlier = {});
Dataset make_dataset(Data data, const Settings& settings, const RunOptions& run,
                     int rules = newest_format_version);

}  // namespace gvi::detail
