// The choice of model, which holds for every view.

import { h, patch } from "../base/dom.js";
import { icon } from "../base/icons.js";
import { settings, settingsChanged } from "../data/settings.js";
import { chooseModel, isOnDisk, server, serverChanged } from "../server/state.js";
import { button, iconButton } from "./controls.js";

/** @import { Model } from "../server/state.js" */

const STATES = {
  loaded: "Loaded",
  loading: "Loading",
  unloaded: "Not loaded",
  sleeping: "Asleep",
  downloading: "Downloading",
  failed: "Failed",
};

/** @param {Model} model */
export function stateBadge({ status }) {
  const state = status.failed ? "failed" : status.value;
  return h("span", { class: `state ${state}` }, h("span", {}, STATES[state]));
}

/** @param {{openMenu: () => void, openSettings: () => void}} actions */
export function topBar({ openMenu, openSettings }) {
  const select = h("select", { "aria-label": "Model", onchange: () => chooseModel(select.value) });
  const name = h("span");
  const picker = h("div", { class: "picker", hidden: true }, name, icon("next"), select);
  const state = h("div");
  const preset = h("span", { class: "tag" });

  function update() {
    const { model, models, connection } = server;
    picker.hidden = !model;
    patch(name, model?.id);
    patch(select, ...models.filter(isOnDisk).map(({ id }) => h("option", { value: id }, id)));
    select.value = model?.id ?? "";
    patch(state, model && connection === "ready" && stateBadge(model));
    patch(preset, settings.preset !== "auto" && settings.preset);
  }
  serverChanged.listen(update);
  settingsChanged.listen(update);

  return h(
    "header",
    { class: "top-bar" },
    iconButton("menu", "Menu", openMenu, { class: "icon-button menu-button" }),
    picker,
    state,
    button([icon("settings"), h("span", {}, "Chat settings"), preset], openSettings, {
      class: "button quiet settings-button",
      "aria-label": "Chat settings",
    }),
  );
}
