// The box at the foot of a chat.

import { h, patch } from "../base/dom.js";
import { icon } from "../base/icons.js";
import { changeSettings, settings, settingsChanged } from "../data/settings.js";
import { canSee, server, serverChanged } from "../server/state.js";
import { button, iconButton } from "./controls.js";
import { Draft } from "./draft.js";

/** @import { Attachment } from "../data/conversation.js" */
/** @import { Content } from "./draft.js" */

/**
 * @typedef {object} ComposerActions
 * @property {(content: Content) => void} send
 * @property {() => void} stop
 * @property {() => void} editLast
 */

/**
 * "pictures" or "video" if there are some that the chosen model cannot see.
 * @param {Attachment[]} attachments
 */
function unseen(attachments) {
  const kind = attachments.find(({ kind }) => !canSee(kind))?.kind;
  return kind === "image" ? "pictures" : kind;
}

export class Composer {
  draft = new Draft("Message", () => this.#send());
  #tools = h("div", { class: "tools" });
  #hint = h("p", { class: "hint", role: "status" });
  #actions;
  #isReplying = false;
  /** @type {Attachment[]} */
  #sent = [];

  element = h(
    "div",
    { class: "composer" },
    this.#hint,
    h(
      "div",
      { class: "writing-box" },
      this.draft.element,
      h("footer", {}, this.draft.attachButton, this.#tools),
    ),
  );

  /** @param {ComposerActions} actions */
  constructor(actions) {
    this.#actions = actions;
    this.draft.text.placeholder = "Ask anything";
    this.draft.text.addEventListener("keydown", (event) => {
      if (event.key !== "ArrowUp" || this.draft.text.value) return;
      event.preventDefault();
      actions.editLast();
    });
    for (const signal of [this.draft.changed, serverChanged, settingsChanged])
      signal.listen(() => this.#render());
  }

  /**
   * @param {boolean} isReplying
   * @param {Attachment[]} sent those of the conversation so far
   */
  update(isReplying, sent) {
    this.#isReplying = isReplying;
    this.#sent = sent;
    this.#render();
  }

  get #canSend() {
    const canAnswer = server.connection === "ready" && server.model && !unseen(this.draft.attachments);
    return canAnswer && this.draft.isReady && !this.#isReplying;
  }

  #send() {
    if (!this.#canSend) return;
    const { value } = this.draft;
    this.draft.value = { content: "" };
    this.#actions.send(value);
  }

  #render() {
    const [inDraft, inHistory] = [unseen(this.draft.attachments), unseen(this.#sent)];
    patch(
      this.#hint,
      inDraft
        ? `This model cannot see ${inDraft}. Choose another model, or remove the attachment.`
        : inHistory && `This model cannot see ${inHistory}, so it is told only the names of those above.`,
    );
    const canThink = server.properties?.chat_template?.includes("enable_thinking") ?? true;
    const toggle = () => changeSettings({ thinking: !settings.thinking });
    patch(
      this.#tools,
      canThink &&
        button([icon("think"), "Thinking"], toggle, {
          class: "button switch",
          role: "switch",
          "aria-checked": String(settings.thinking),
          title: "The model thinks before it answers: better on hard questions, and slower",
        }),
      this.#isReplying
        ? iconButton("stop", "Stop", this.#actions.stop, { class: "icon-button send stop" })
        : iconButton("send", "Send", () => this.#send(), {
            class: "icon-button send",
            disabled: !this.#canSend,
          }),
    );
  }
}
