// The dialog for the system prompt and sampling.

import { h } from "../base/dom.js";
import { changeSettings, settings } from "../data/settings.js";
import { server } from "../server/state.js";
import { field, showDialog, tickBox } from "./dialog.js";

const PRESETS = {
  auto: ["Automatic", "The server's settings, which follow the Thinking switch"],
  thinking: ["Thinking", "Published for general questions with thinking on"],
  coding: ["Coding", "Published for precise work with thinking on"],
  instruct: ["Instruct", "Published for direct answers with thinking off"],
  custom: ["Custom", "Your own values; an empty one is left to the server"],
};

const SAMPLERS = /** @type {const} */ ([
  ["temperature", "Temperature", { min: 0, max: 5, step: "any" }],
  ["top_k", "Top-k", { min: 0, max: 100_000, step: 1 }],
  ["top_p", "Top-p", { min: 0, max: 1, step: "any" }],
  ["min_p", "Min-p", { min: 0, max: 1, step: "any" }],
]);

/**
 * @param {string} system the prompt of the conversation that is shown
 * @param {(system: string) => unknown} setSystem
 */
export function showChatSettings(system, setSystem) {
  let { preset, custom } = settings;
  const prompt = h(
    "textarea",
    { rows: 4, placeholder: "How the model should behave, and what it should know" },
    system,
  );
  const wasDefault = system !== "" && system === settings.system;
  const asDefault = h("input", { type: "checkbox", checked: wasDefault });

  const inputs = SAMPLERS.map(([, , range]) =>
    h("input", { type: "number", placeholder: "auto", ...range, oninput: takeValues }),
  );
  const radios = Object.keys(PRESETS).map((value) =>
    h("input", {
      type: "radio",
      name: "preset",
      value,
      checked: value === preset,
      onchange: () => choose(value),
    }),
  );

  /** @param {string} name */
  function choose(name) {
    preset = name;
    const values = name === "custom" ? custom : server.properties?.sampling_presets?.[name];
    // The server's values are floats, in which 0.6 is 0.6000000238.
    SAMPLERS.forEach(
      ([key], i) => (inputs[i].value = String(values?.[key] === undefined ? "" : +values[key].toFixed(4))),
    );
  }

  function takeValues() {
    preset = "custom";
    for (const radio of radios) radio.checked = radio.value === preset;
    custom = Object.fromEntries(
      SAMPLERS.flatMap(([key], i) => (inputs[i].value ? [[key, inputs[i].valueAsNumber]] : [])),
    );
  }

  function submit() {
    const text = prompt.value.trim();
    changeSettings({ preset, custom, system: asDefault.checked ? text : wasDefault ? "" : settings.system });
    return setSystem(text);
  }

  choose(preset);
  const choices = Object.values(PRESETS).map(([name, purpose], i) =>
    h("label", { class: "choice" }, radios[i], h("span", {}, name), h("small", {}, purpose)),
  );
  const values = h(
    "div",
    { class: "samplers" },
    SAMPLERS.map(([, label], i) => field(label, inputs[i])),
  );
  showDialog({
    title: "Chat settings",
    content: [
      field("System prompt", prompt),
      tickBox(asDefault, "Start new chats with it too"),
      h("fieldset", {}, h("legend", {}, "Sampling"), choices, values),
    ],
    action: "Save",
    submit,
  });
}
