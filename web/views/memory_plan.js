// The memory plan as a bar, with a table that is also its legend.

import { h } from "../base/dom.js";
import { bytes } from "../base/format.js";

/** @typedef {{name: string, bytes: number, note?: string}} Part */
/** @typedef {{total: number, available: number, parts: Part[], others?: Part[]}} Plan */

/** A part has one colour in every plan. panels.css defines them. */
const COLOURS = ["weights", "context", "prompt cache", "scratch", "requests", "program", "expert cache"];

/** @param {string} text */
const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/**
 * @param {string} title
 * @param {string} limit where the available amount comes from
 * @param {Plan} plan
 */
export function memoryPlan(title, limit, { total, available, parts, others = [] }) {
  const taken = others.reduce((sum, other) => sum + other.bytes, total);
  const colourOf = (/** @type {string} */ name) =>
    COLOURS.includes(name) ? `part-${COLOURS.indexOf(name) + 1}` : "part-other";
  const rows = [
    ...parts.map((part) => ({ ...part, name: capitalised(part.name), colour: colourOf(part.name) })),
    ...others.map((other) => ({ ...other, note: "another loaded model", colour: "part-other" })),
    { name: "Free", bytes: available - taken, note: "", colour: "part-free" },
  ].filter((row) => row.bytes > 0);
  const summary = `${bytes(taken)} of ${bytes(available)}`;

  const segments = rows.map((row) =>
    h("span", {
      class: row.colour,
      title: `${row.name}: ${bytes(row.bytes)}`,
      style: { "flex-grow": row.bytes / 1000 },
    }),
  );
  const legend = rows.map((row) =>
    h(
      "tr",
      {},
      h("th", { scope: "row" }, h("span", { class: `swatch ${row.colour}` }), row.name),
      h("td", {}, bytes(row.bytes)),
      h("td", {}, row.note),
    ),
  );
  return h(
    "div",
    { class: "card plan" },
    h("header", {}, h("h3", {}, title), h("p", {}, h("strong", {}, summary), ` ${limit}`)),
    h("div", { class: "segments", role: "img", "aria-label": `${title}: ${summary}` }, segments),
    h("table", {}, h("tbody", {}, legend)),
  );
}
