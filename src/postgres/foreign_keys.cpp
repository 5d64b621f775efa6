#include "postgres/foreign_keys.hpp"

#include <fmt/format.h>

#include "postgres/sql_text.hpp"

namespace bloomgate::postgres {

std::vector<bool> have_foreign_keys(Connection& connection, const std::vector<std::string>& tables) {
  std::vector<std::string> as_typed;
  std::vector<std::string> folded;
  for (const std::string& table : tables) {
    Spellings spellings = table_spellings(table);
    as_typed.push_back(std::move(spellings.as_typed));
    folded.push_back(std::move(spellings.folded));
  }
  // A foreign key has triggers on both of its tables, and those have an index by table.
  const Result result = connection.run(fmt::format(
      R"(SELECT EXISTS (SELECT FROM pg_trigger WHERE tgisinternal AND tgconstrrelid <> 0
                        AND tgrelid = coalesce(to_regclass(as_typed), to_regclass(folded)))
         FROM unnest({}::text[], {}::text[]) WITH ORDINALITY AS listed (as_typed, folded, place) ORDER BY place)",
      array_literal(as_typed), array_literal(folded)));
  std::vector<bool> answers;
  answers.reserve(result.rows.size());
  for (const Row& row : result.rows) answers.push_back(row[0] == "t");
  return answers;
}

}  // namespace bloomgate::postgres
