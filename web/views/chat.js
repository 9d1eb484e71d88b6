// The conversation that is shown, and what the user can do to it.

import { h, patch } from "../base/dom.js";
import { icon } from "../base/icons.js";
import { addMessage, branch, newConversation, showBranchOf, versions } from "../data/conversation.js";
import { libraryChanged, openConversation, saveConversation } from "../data/library.js";
import { settings } from "../data/settings.js";
import { Reply, repliesChanged, replyGrew, runningReplies } from "../server/reply.js";
import { server, serverChanged } from "../server/state.js";
import { showChatSettings } from "./chat_settings.js";
import { Composer } from "./composer.js";
import { button } from "./controls.js";
import { touchScreen } from "./draft.js";
import { AssistantMessage, UserMessage } from "./message.js";
import { announce, notify } from "./notices.js";
import { Scroller } from "./scroller.js";
import { welcome } from "./welcome.js";

/** @import { Message } from "../data/conversation.js" */
/** @import { Content } from "./draft.js" */
/** @import { MessageActions } from "./message.js" */

export class ChatView {
  #conversation = newConversation(settings.system);
  /**
   * Those of the branch that is shown, by the message's id.
   * @type {Map<string, UserMessage | AssistantMessage>}
   */
  #views = new Map();
  #turn = 0;
  #opening = h("div", { class: "opening" });
  #messages = h("div", { class: "messages" });
  #scroller = new Scroller(h("div", { class: "thread" }, this.#opening, this.#messages));
  #composer = new Composer({
    send: (content) => this.#ask(this.#conversation.leaf, content),
    stop: () => this.stop(),
    editLast: () =>
      [...this.#views.values()]
        .filter((view) => view instanceof UserMessage)
        .at(-1)
        ?.edit(),
  });

  /** @type {MessageActions} */
  #actions = {
    edit: (message, content) => this.#ask(message.parent, content),
    regenerate: (message) => this.#answer(message.parent),
    choose: (message) => this.#choose(message),
    leave: () => this.#focus(),
  };

  element = h(
    "section",
    { class: "chat", "aria-label": "Chat" },
    this.#scroller.element,
    this.#composer.element,
  );

  constructor() {
    repliesChanged.listen(() => this.#render());
    serverChanged.listen(() => this.#render());
    replyGrew.listen(() => this.#reply && this.#updateMessage(this.#reply.message));
    libraryChanged.listen(() => this.#follow());
    this.#takeDroppedFiles();
  }

  /**
   * @param {string} [id] of a conversation; without one, a new chat is shown
   * @param {string} [messageId] one to bring into view
   */
  async show(id, messageId) {
    const turn = ++this.#turn;
    const found = id ? await openConversation(id) : undefined;
    if (turn !== this.#turn) return;
    if (id && !found) {
      notify("That conversation is not in this browser.", "error");
      return location.replace("#/chat");
    }
    if (found) this.#conversation = found;
    else if (this.#conversation.leaf) this.#conversation = newConversation(settings.system);
    const isElsewhere = (/** @type {Message} */ message) =>
      message.id === messageId && !branch(this.#conversation).includes(message);
    if (messageId && !this.#reply && this.#conversation.messages.some(isElsewhere))
      showBranchOf(this.#conversation, messageId);
    this.#render();
    const sought = this.#views.get(messageId ?? "");
    if (sought) this.#scroller.reveal(sought.element);
    else this.#scroller.toEnd();
    this.#focus();
  }

  stop() {
    this.#reply?.stop();
  }

  openSettings() {
    showChatSettings(this.#conversation.system, async (system) => {
      this.#conversation.system = system;
      this.#render();
      if (this.#conversation.leaf) await saveConversation(this.#conversation);
    });
  }

  get #reply() {
    return runningReplies.get(this.#conversation.id);
  }

  #focus() {
    if (!touchScreen.matches) this.#composer.draft.text.focus();
  }

  /** Takes up a new title, or what another tab has written. */
  async #follow() {
    const shown = this.#conversation;
    const stored = shown.leaf ? await openConversation(shown.id) : undefined;
    if (stored && stored !== shown && shown === this.#conversation && !this.#reply) {
      this.#conversation = stored;
      this.#render();
    }
    this.#renderTitle();
  }

  /**
   * @param {string | null} parent
   * @param {Content} content
   */
  #ask(parent, content) {
    const message = addMessage(this.#conversation, { parent, role: "user", ...content });
    this.#answer(message.id);
    location.replace(`#/chat/${this.#conversation.id}`);
  }

  /** @param {string | null} parent */
  async #answer(parent) {
    if (!server.model || this.#reply) return;
    const reply = new Reply(this.#conversation, parent, server.model.id);
    this.#scroller.toEnd();
    this.#focus();
    announce("The model is replying.");
    await reply.ended;
    announce("The reply has ended.");
  }

  /** @param {Message} message */
  #choose(message) {
    showBranchOf(this.#conversation, message.id);
    this.#render();
    const buttons = this.#views.get(message.id)?.element.querySelectorAll(".versions button:enabled");
    /** @type {HTMLElement | undefined} */ (buttons?.[0])?.focus();
    saveConversation(this.#conversation);
  }

  /** @param {string} content */
  #suggest(content) {
    const { draft } = this.#composer;
    draft.value = { content, attachments: draft.attachments };
    draft.text.focus();
  }

  #takeDroppedFiles() {
    const hasFiles = (/** @type {DragEvent} */ event) => event.dataTransfer?.types.includes("Files");
    // On the whole window, since a file that misses would replace the page.
    addEventListener("dragover", (event) => {
      if (!hasFiles(event)) return;
      event.preventDefault();
      this.element.classList.add("dropping");
    });
    addEventListener(
      "dragleave",
      (event) => event.relatedTarget || this.element.classList.remove("dropping"),
    );
    addEventListener("drop", (event) => {
      if (!hasFiles(event)) return;
      event.preventDefault();
      this.element.classList.remove("dropping");
      if (!this.element.hidden) this.#composer.draft.attach([...(event.dataTransfer?.files ?? [])]);
    });
  }

  #renderTitle() {
    const { title } = this.#conversation;
    if (!this.element.hidden) document.title = title ? `${title} · Quoll` : "Quoll";
  }

  /** @param {Message} message */
  #updateMessage(message) {
    this.#views.get(message.id)?.update({
      message,
      versions: versions(this.#conversation, message),
      reply: this.#reply,
      canAsk: !this.#reply && server.connection === "ready" && server.model !== undefined,
    });
  }

  #render() {
    const { system } = this.#conversation;
    const messages = branch(this.#conversation);
    const viewOf = (/** @type {Message} */ { id, role }) =>
      this.#views.get(id) ?? new (role === "user" ? UserMessage : AssistantMessage)(this.#actions);
    this.#views = new Map(messages.map((message) => [message.id, viewOf(message)]));
    for (const message of messages) this.#updateMessage(message);

    // Two branches share their beginning, which stays in place.
    const { children } = this.#messages;
    const elements = [...this.#views.values()].map((view) => view.element);
    const shared = elements.filter((element, i) => element === children[i]).length;
    while (children.length > shared) children[shared].remove();
    this.#messages.append(...elements.slice(shared));

    const label = [icon("settings"), h("strong", {}, "System prompt"), h("span", {}, system)];
    patch(
      this.#opening,
      system && button(label, () => this.openSettings(), { class: "system-prompt" }),
      messages.length === 0 && welcome((text) => this.#suggest(text)),
    );
    this.#composer.update(
      Boolean(this.#reply),
      messages.flatMap(({ attachments = [] }) => attachments),
    );
    this.#renderTitle();
  }
}
