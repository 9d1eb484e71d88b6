// The views, the conversations and the theme. On a narrow screen it is a drawer.

import { h, patch } from "../base/dom.js";
import { chooseFiles, saveFile } from "../base/files.js";
import { counted, messageOf } from "../base/format.js";
import { icon } from "../base/icons.js";
import { exportConversations, importConversations } from "../data/archive.js";
import { listConversations } from "../data/library.js";
import { changeSettings, settings, settingsChanged } from "../data/settings.js";
import { apiKey, setApiKey } from "../server/key.js";
import { refreshServer, serverChanged } from "../server/state.js";
import { button, iconButton, logo } from "./controls.js";
import { ConversationList } from "./conversation_list.js";
import { notify } from "./notices.js";

/** @import { IconName } from "../base/icons.js" */

const THEMES = /** @type {const} */ (["system", "light", "dark"]);
/** As in frame.css. */
const narrow = matchMedia("(max-width: 800px)");

async function exportAll() {
  const ids = (await listConversations()).map(({ id }) => id);
  if (ids.length === 0) throw new Error("There are no conversations to export yet.");
  saveFile(await exportConversations(ids), `quoll-${new Date().toISOString().slice(0, 10)}.json`);
}

/** @param {File[]} files */
async function importAll(files) {
  for (const file of files) {
    try {
      const { added, skipped } = await importConversations(file);
      const rest = skipped ? ` ${skipped} ${skipped === 1 ? "was" : "were"} already here.` : "";
      notify(`Imported ${counted(added, "conversation")}.${rest}`);
    } catch (error) {
      notify(`Nothing was imported from ${file.name}. ${messageOf(error)}`, "error");
    }
  }
}

function forgetKey() {
  setApiKey("");
  refreshServer();
}

export class Sidebar {
  #list = new ConversationList();
  #places = h("nav", { class: "places", "aria-label": "Views" });
  #footer = h("footer");
  #search = h("input", {
    type: "search",
    placeholder: "Search",
    "aria-label": "Search conversations",
    oninput: () => this.#list.search(this.#search.value),
  });
  #main;
  /** @type {Element | null} */
  #focusedBefore = null;

  backdrop = h("div", { class: "backdrop", onclick: () => this.close() });
  element = h(
    "aside",
    {
      class: "sidebar",
      onclick: (/** @type {Event} */ { target }) =>
        target instanceof Element && target.closest("a") && this.close(),
    },
    h(
      "header",
      {},
      logo(),
      h("span", {}, "Quoll"),
      iconButton("close", "Close the menu", () => this.close()),
    ),
    this.#places,
    h("label", { class: "search" }, icon("search"), this.#search),
    this.#list.element,
    this.#footer,
  );

  /** @param {HTMLElement} main what the drawer covers */
  constructor(main) {
    this.#main = main;
    narrow.addEventListener("change", () => this.close());
    settingsChanged.listen(() => this.#renderFooter());
    serverChanged.listen(() => this.#renderFooter());
    this.#renderFooter();
  }

  get isOpen() {
    return this.#main.inert;
  }

  open() {
    if (!narrow.matches || this.isOpen) return;
    this.#focusedBefore = document.activeElement;
    this.#main.inert = true;
    this.element.classList.add("open");
    this.element.querySelector("button")?.focus();
  }

  close() {
    if (!this.isOpen) return;
    this.#main.inert = false;
    this.element.classList.remove("open");
    if (this.#focusedBefore instanceof HTMLElement) this.#focusedBefore.focus();
  }

  focusSearch() {
    this.open();
    this.#search.select();
    this.#search.focus();
  }

  /**
   * @param {string} view
   * @param {string | undefined} conversation
   */
  showPlace(view, conversation) {
    /** @type {(name: string, picture: IconName, label: string) => Node} */
    const place = (name, picture, label) =>
      h(
        "a",
        { href: `#/${name}`, "aria-current": name === view && !conversation && "page" },
        icon(picture),
        label,
      );
    patch(
      this.#places,
      place("chat", "plus", "New chat"),
      place("models", "models", "Models"),
      place("status", "status", "Status"),
    );
    this.#list.markCurrent(conversation);
    this.close();
  }

  #renderFooter() {
    const theme = THEMES.find((name) => name === settings.theme) ?? "system";
    const next = THEMES[(THEMES.indexOf(theme) + 1) % THEMES.length];
    document.documentElement.dataset.theme = theme;
    const choose = () => chooseFiles({ accept: ".json,application/json", multiple: true }, importAll);
    patch(
      this.#footer,
      button([icon("upload"), "Import"], choose, { class: "button quiet" }),
      button([icon("download"), "Export all"], exportAll, { class: "button quiet" }),
      iconButton(theme, `Theme: ${theme}`, () => changeSettings({ theme: next })),
      apiKey() && iconButton("key", "Forget the API key", forgetKey),
    );
  }
}
