#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace bloomgate::gateway {

using Parts = std::vector<std::string_view>;

// A request's target, split once for all routes. Reuse one, and splitting allocates nothing.
class Target {
 public:
  void assign(std::string_view target);

  std::string_view path() const { return path_; }
  std::string_view query() const { return query_; }
  const Parts& segments() const { return segments_; }
  // As a lenient server reads them: decoded, without empty or dot segments and without ";parameters".
  const Parts& loose_segments();

 private:
  std::string_view path_;
  std::string_view query_;
  Parts segments_;
  Parts loose_;
  std::string decoded_;
  bool has_loose_ = false;
};

// "/products/{id}", "/orders/{order}/items/{item}.json" or "/product?id={id}".
class PathTemplate {
 public:
  enum class Fit {
    none,
    sub_path,  // it may be this path, with more segments after it
    near,      // a lenient server may read it as this path
    exact,
  };

  // Throws SetupError.
  explicit PathTemplate(std::string_view text);

  std::size_t placeholders() const { return placeholders_; }
  std::size_t placeholders_in_query() const;
  std::vector<std::string> parameter_names() const;

  // Both append the placeholders' values, as written, to `values`. fit() can be `near` only by the query,
  // and fit_loosely() is never exact.
  Fit fit(const Target& target, Parts& values) const;
  Fit fit_loosely(Target& target, Parts& values) const;

  std::string render(std::span<const std::string_view> values) const;

 private:
  // A path segment or a query parameter's value.
  struct Piece {
    std::string prefix;  // all of it, if it has no placeholder
    std::string suffix;
    bool has_placeholder = false;

    template <class Equal>
    bool fits(std::string_view text, Parts& values, Equal equal) const;
  };

  Piece parse_piece(std::string_view text);
  Fit fit_query(std::string_view query, Parts& values) const;

  std::vector<Piece> segments_;
  std::vector<std::pair<std::string, Piece>> parameters_;
  std::size_t placeholders_ = 0;
};

}  // namespace bloomgate::gateway
