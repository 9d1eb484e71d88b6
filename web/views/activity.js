// What a model is doing: its speed now, and its counts since it was loaded.

import { h, svg } from "../base/dom.js";
import { bytes, count, counted, percent, speed } from "../base/format.js";
import { bar } from "./controls.js";

/** @import { Child } from "../base/dom.js" */
/** @import { Slot, Status } from "./status.js" */

const SAMPLES = 60;

/** The speed of generation over all requests, one sample for each look at the status. */
export class SpeedHistory {
  /** @type {number[]} */
  samples = [];
  /** @type {Slot[] | undefined} */
  #previous;

  /** @param {Slot[]} slots */
  add(slots) {
    const speeds = slots.map((slot, i) => {
      const before = this.#previous?.[i];
      const goesOn =
        before?.busy &&
        before.prompt_tokens === slot.prompt_tokens &&
        before.generated_tokens <= slot.generated_tokens;
      const tokens = slot.decoded_tokens - (goesOn ? before.decoded_tokens : 0);
      const seconds = slot.generation_seconds - (goesOn ? before.generation_seconds : 0);
      // A short request may begin and end between two looks.
      const hasRun = slot.busy || (before && before.generation_seconds !== slot.generation_seconds);
      return hasRun && seconds > 0 ? tokens / seconds : 0;
    });
    this.#previous = slots;
    this.samples = [...this.samples.slice(1 - SAMPLES), speeds.reduce((a, b) => a + b, 0)];
  }
}

/** @param {number[]} samples */
function chart(samples) {
  const first = SAMPLES - samples.length;
  const top = 1.1 * Math.max(...samples, 1);
  const points = samples.map((value, i) => `${first + i},${(1 - value / top).toFixed(3)}`).join(" ");
  return svg(
    "svg",
    {
      class: "chart",
      viewBox: `0 0 ${SAMPLES - 1} 1`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": "Speed in the last minute",
    },
    svg("polygon", { points: `${first},1 ${points} ${SAMPLES - 1},1` }),
    svg("polyline", { points }),
  );
}

/**
 * @param {string} title
 * @param {string} value
 * @param {string} detail
 * @param {Child} [picture]
 */
const tile = (title, value, detail, picture) =>
  h(
    "div",
    { class: "card tile", role: "group", "aria-label": title },
    h("h3", {}, title),
    h("strong", {}, value),
    h("p", {}, detail),
    picture,
  );

/** @param {Slot} slot */
function slotRow({
  prompt_tokens,
  cached_tokens,
  computed_tokens,
  generated_tokens,
  decoded_tokens,
  generation_seconds,
}) {
  const read = cached_tokens + computed_tokens;
  const pace = generation_seconds > 0 ? `, at ${speed(decoded_tokens / generation_seconds)}` : "";
  return generated_tokens > 0
    ? h(
        "li",
        {},
        `Writing: ${counted(generated_tokens, "token")} after a prompt of ${count(prompt_tokens)}${pace}`,
      )
    : h(
        "li",
        {},
        `Reading a prompt: ${count(read)} of ${counted(prompt_tokens, "token")}`,
        bar("Prompt", read, prompt_tokens),
      );
}

/**
 * @param {Status} status
 * @param {SpeedHistory} history
 */
export function activity(status, { samples }) {
  const { counters, cache, context, context_used, processing, waiting, parallel } = status;
  const {
    cached_prompt_tokens: cached,
    computed_prompt_tokens: computed,
    drafted_tokens: drafted,
  } = counters;
  const now = samples.at(-1);
  const average =
    counters.generation_seconds > 0
      ? `${speed(counters.decoded_tokens / counters.generation_seconds)} on average`
      : "No replies yet";
  const drafts =
    drafted > 0 ? `; ${percent(counters.accepted_tokens, drafted)} of drafted tokens were right` : "";
  const onDisk = cache.disk_limit > 0 ? `, ${bytes(cache.disk_bytes)} on disk` : "";
  const running = status.slots.filter((slot) => slot.busy);
  return [
    h(
      "div",
      { class: "tiles" },
      tile(
        "Generation",
        now ? speed(now) : processing ? "Reading" : "Idle",
        average + drafts,
        [chart(samples), h("p", { class: "axis" }, h("span", {}, "A minute ago"), h("span", {}, "Now"))],
      ),
      tile(
        "Prompt reading",
        counters.prompt_seconds > 0 ? speed(computed / counters.prompt_seconds) : "–",
        `${counted(computed, "token")} computed`,
      ),
      tile(
        "Requests",
        count(counters.requests),
        [
          `${processing} of ${parallel} running`,
          `${waiting} waiting`,
          `${count(counters.failed_requests)} failed`,
        ]
          .map((part) => part.replaceAll(" ", "\u00a0"))
          .join(", "),
      ),
      tile(
        "Cache hits",
        cached + computed > 0 ? percent(cached, cached + computed) : "–",
        `${counted(cached, "token")} reused; ${bytes(cache.memory_bytes)} in memory${onDisk}`,
        bar("Prompt tokens from the cache", cached, cached + computed, "meter"),
      ),
      tile(
        "Context in use",
        percent(context_used, context),
        `${count(context_used)} of ${counted(context, "token")}`,
        bar("Context in use", context_used, context, "meter"),
      ),
    ),
    running.length > 0 &&
      h("ul", { class: "card slots", "aria-label": "Running requests" }, running.map(slotRow)),
  ];
}
