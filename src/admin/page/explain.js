import { call } from "./actions.js";
import { parametersFor } from "./curl.js";
import { duration, fillList } from "./format.js";

function variantText({ status, content_type, age_s, state, differs_in }) {
  const fit = differs_in.length ? `differs in ${differs_in.join(", ")}` : "for this request";
  return `${status} ${content_type}, ${duration(age_s)} old, ${state}; ${fit}`;
}

export async function explain(text, list) {
  try {
    const { route, key, stage, status, reason, variants } = await call("GET", "explain", parametersFor(text));
    fillList(list, [
      ["Route", route || "none"],
      ["Key", key.join(", ") || "none"],
      ["Stage", stage],
      ["Status", status ?? "whatever the origin answers"],
      ["Why", reason],
      ...variants.map((variant) => ["Stored", variantText(variant)]),
    ]);
  } catch (failure) {
    fillList(list, [["Error", failure.message, "bad"]]);
  }
}
