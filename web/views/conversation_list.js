// The stored conversations by date, or those that a search finds.

import { h, patch } from "../base/dom.js";
import { saveFile } from "../base/files.js";
import { messageOf } from "../base/format.js";
import { exportConversations } from "../data/archive.js";
import * as library from "../data/library.js";
import { repliesChanged, runningReplies } from "../server/reply.js";
import { callout, iconButton, spinner } from "./controls.js";
import { field, showDialog } from "./dialog.js";

/** @import { Heading } from "../data/conversation.js" */
/** @import { Match } from "../data/library.js" */

const DAY_MS = 86_400_000;

/** @param {number} time */
function periodOf(time) {
  const days = Math.ceil((new Date().setHours(0, 0, 0, 0) - time) / DAY_MS);
  if (days <= 0) return "Today";
  if (days === 1) return "Yesterday";
  if (days <= 7) return "Previous 7 days";
  return new Date(time).toLocaleDateString("en", { month: "long", year: "numeric" });
}

/** @param {Heading} heading */
function rename({ id, title }) {
  const input = h("input", { value: title, required: true, maxlength: 200, pattern: ".*\\S.*" });
  async function submit() {
    const conversation = await library.openConversation(id);
    if (conversation)
      await library.saveConversation(Object.assign(conversation, { title: input.value.trim() }));
  }
  showDialog({ title: "Rename the conversation", content: field("Title", input), action: "Rename", submit });
  input.select();
}

/** @param {Heading} heading */
function remove({ id, title }) {
  async function submit() {
    const reply = runningReplies.get(id);
    reply?.stop();
    await reply?.ended.catch(() => {}); // or its last save would bring the conversation back
    await library.deleteConversation(id);
    if (location.hash.split("/")[2] === id) location.replace("#/chat");
  }
  const content = h("p", {}, `“${title}” will be deleted from this browser, for good.`);
  showDialog({ title: "Delete the conversation?", content, action: "Delete", submit, dangerous: true });
}

/** @param {Heading} heading */
async function exportOne({ id, title }) {
  const words = title.toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? [];
  saveFile(await exportConversations([id]), `${["quoll", ...words.slice(0, 6)].join("-")}.json`);
}

export class ConversationList {
  element = h("nav", { class: "conversations", "aria-label": "Conversations" });
  /** @type {Match[] | undefined} */
  #matches;
  #query = "";
  /** @type {string | undefined} */
  #current;
  #turn = 0;

  constructor() {
    library.libraryChanged.listen(() => this.#read());
    repliesChanged.listen(() => this.#render());
    this.#read();
  }

  /** @param {string} query */
  search(query) {
    this.#query = query.trim();
    this.#read();
  }

  /** @param {string | undefined} id */
  markCurrent(id) {
    this.#current = id;
    this.#render();
  }

  async #read() {
    const turn = ++this.#turn;
    try {
      const matches = this.#query
        ? await library.searchConversations(this.#query)
        : (await library.listConversations()).map((heading) => ({ heading }));
      if (turn !== this.#turn) return;
      this.#matches = matches;
      this.#render();
    } catch (error) {
      patch(this.element, callout("note", messageOf(error)));
    }
  }

  #render() {
    if (!this.#matches) return;
    const rows = [];
    let period = "";
    for (const match of this.#matches) {
      const next = periodOf(match.heading.updated);
      if (next !== period) rows.push(h("h2", {}, (period = next)));
      rows.push(this.#row(match));
    }
    const nothing = this.#query
      ? "No conversation has that text."
      : "Your conversations will be listed here.";
    patch(this.element, rows.length ? rows : h("p", { class: "hint" }, nothing));
  }

  /** @param {Match} match */
  #row({ heading, message, excerpt }) {
    const { id, title } = heading;
    const link = h(
      "a",
      {
        href: message ? `#/chat/${id}/${message}` : `#/chat/${id}`,
        "aria-current": id === this.#current && "page",
      },
      h("span", {}, runningReplies.has(id) && spinner(), title || "Untitled"),
      excerpt && h("small", {}, excerpt[0], h("mark", {}, excerpt[1]), excerpt[2]),
    );
    const actions = h(
      "div",
      { class: "actions" },
      iconButton("edit", "Rename", () => rename(heading)),
      iconButton("download", "Export", () => exportOne(heading)),
      iconButton("trash", "Delete", () => remove(heading)),
    );
    return h("div", { class: "conversation", "data-key": id }, link, actions);
  }
}
