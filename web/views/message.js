// One message of a conversation: the user's, which can be edited, or the model's, which may be growing.

import { h, patch } from "../base/dom.js";
import { count, counted, duration, percent, speed } from "../base/format.js";
import { icon } from "../base/icons.js";
import { attachmentList } from "./attachments.js";
import { bar, button, callout, copyButton, iconButton, spinner } from "./controls.js";
import { Draft } from "./draft.js";
import { Markdown } from "./markdown.js";

/** @import { Message, Stats } from "../data/conversation.js" */
/** @import { Reply } from "../server/reply.js" */
/** @import { Content } from "./draft.js" */

/**
 * @typedef {object} Situation
 * @property {Message} message
 * @property {Message[]} versions
 * @property {Reply | undefined} reply the one that is running in this conversation
 * @property {boolean} canAsk whether a reply can be started now
 */

/**
 * @typedef {object} MessageActions
 * @property {(message: Message, content: Content) => void} edit
 * @property {(message: Message) => void} regenerate
 * @property {(message: Message) => void} choose another version
 * @property {() => void} leave gives the focus back to the composer
 */

const ENDINGS = {
  complete: "",
  failed: "",
  stopped: "Stopped.",
  interrupted: "The reply was interrupted.",
  length: "The reply reached the end of the context, or the server's limit on its length.",
};

/**
 * @param {Situation} situation
 * @param {MessageActions} actions
 */
function versionSwitch({ message, versions, reply }, { choose }) {
  if (versions.length < 2) return undefined;
  const index = versions.indexOf(message);
  /** @param {"previous" | "next"} way @param {string} label @param {Message | undefined} other */
  const step = (way, label, other) =>
    iconButton(way, label, () => other && choose(other), { disabled: !other || Boolean(reply) });
  return h(
    "span",
    { class: "versions" },
    step("previous", "Previous version", versions[index - 1]),
    `${index + 1} / ${versions.length}`,
    step("next", "Next version", versions[index + 1]),
  );
}

/** @param {Reply} reply */
function waitingLine({ phase, progress, message }) {
  if (phase === "thinking" || phase === "answering") return undefined;
  if (!progress) {
    const text = phase === "loading" ? `Loading ${message.model}…` : "Waiting for the model…";
    return h("div", { class: "waiting" }, spinner(), text);
  }
  const { total, cache, processed, time_ms } = progress;
  const rate = time_ms > 0 ? (1000 * (processed - cache)) / time_ms : 0;
  const outlook = rate > 0 && processed < total ? `, ${duration((total - processed) / rate)} left` : "";
  return h(
    "div",
    { class: "waiting" },
    bar("Reading the prompt", processed, total),
    `Reading the prompt: ${count(processed)} of ${counted(total, "token")}${outlook}`,
  );
}

/** @param {Stats} stats */
function figures({
  prompt_tokens = 0,
  cached_tokens = 0,
  prompt_seconds = 0,
  reply_tokens,
  reply_seconds,
  context,
}) {
  if (!reply_tokens) return [];
  const used = prompt_tokens + reply_tokens;
  const prompt =
    `The prompt had ${counted(prompt_tokens, "token")}, ${count(cached_tokens)} of them cached, ` +
    `and took ${duration(prompt_seconds)}.`;
  return [
    // The time starts at the first token.
    reply_seconds ? h("span", {}, speed((reply_tokens - 1) / reply_seconds)) : undefined,
    h("span", {}, counted(reply_tokens, "token")),
    context
      ? h(
          "span",
          { title: prompt },
          bar("Context used", used, context, "meter"),
          `${count(used)} of ${count(context)} context (${percent(used, context)})`,
        )
      : undefined,
  ];
}

export class UserMessage {
  element = h("article", { class: "message user", "aria-label": "You" });
  /** @type {Situation | undefined} */
  #situation;
  /** @type {Draft | undefined} */
  #draft;
  #actions;
  #sendButton = button("Send", () => this.#sendEdit(), { class: "button primary" });

  /** @param {MessageActions} actions */
  constructor(actions) {
    this.#actions = actions;
  }

  /** @param {Situation | undefined} situation */
  update(situation = this.#situation) {
    this.#situation = situation;
    if (!situation) return;
    if (this.#draft) {
      this.#sendButton.disabled = !(situation.canAsk && this.#draft.isReady);
      return;
    }
    const { content, attachments = [] } = situation.message;
    patch(
      this.element,
      attachmentList(attachments),
      content && h("p", { class: "bubble verbatim" }, content),
      h(
        "footer",
        {},
        copyButton("Copy the message", () => content),
        iconButton("edit", "Edit", () => this.edit(), { disabled: !situation.canAsk }),
        versionSwitch(situation, this.#actions),
      ),
    );
  }

  edit() {
    if (!this.#situation?.canAsk) return;
    if (this.#draft) return this.#draft.text.focus();
    const draft = (this.#draft = new Draft("Edited message", () => this.#sendEdit()));
    draft.changed.listen(() => this.update());
    draft.value = this.#situation.message;
    /** @param {KeyboardEvent} event */
    const onkeydown = (event) => {
      if (event.key !== "Escape" || event.isComposing) return;
      event.preventDefault();
      this.#endEdit();
    };
    const buttons = h(
      "div",
      { class: "buttons" },
      button("Cancel", () => this.#endEdit()),
      this.#sendButton,
    );
    this.element.replaceChildren(
      h(
        "div",
        { class: "writing-box", onkeydown },
        draft.element,
        h("footer", {}, draft.attachButton, buttons),
      ),
    );
    draft.text.focus();
  }

  #endEdit() {
    this.#draft = undefined;
    this.element.replaceChildren();
    this.update();
    this.#actions.leave();
  }

  #sendEdit() {
    if (!this.#draft || !this.#situation || this.#sendButton.disabled) return;
    const { value } = this.#draft;
    this.#endEdit();
    this.#actions.edit(this.#situation.message, value);
  }
}

export class AssistantMessage {
  #summary = h("summary");
  #thought = new Markdown();
  #answer = new Markdown();
  #remarks = h("div");
  #footer = h("footer");
  #reasoning = "";
  #actions;
  #thinking = h(
    "details",
    { class: "thinking", ontoggle: () => this.#showThought() },
    this.#summary,
    this.#thought.element,
  );

  element = h(
    "article",
    { class: "message assistant", "aria-label": "Reply" },
    this.#thinking,
    this.#answer.element,
    this.#remarks,
    this.#footer,
  );

  /** @param {MessageActions} actions */
  constructor(actions) {
    this.#actions = actions;
  }

  /** @param {Situation} situation */
  update(situation) {
    const { message, canAsk } = situation;
    const reply = situation.reply?.message === message ? situation.reply : undefined;
    const regenerate = () => this.#actions.regenerate(message);
    this.element.ariaBusy = String(Boolean(reply));
    this.#showThinking(message, reply?.phase === "thinking");
    this.#answer.show(message.content);

    const ending = ENDINGS[message.ending ?? "complete"];
    const remark = ending || (!message.content && "The model gave no answer.");
    if (reply) patch(this.#remarks, waitingLine(reply));
    else if (message.error)
      patch(
        this.#remarks,
        callout("error", message.error, button("Try again", regenerate, { disabled: !canAsk })),
      );
    else patch(this.#remarks, remark && h("p", { class: "hint" }, remark));

    patch(
      this.#footer,
      !reply && [
        message.content && copyButton("Copy the reply", () => message.content),
        iconButton("repeat", "Regenerate", regenerate, { disabled: !canAsk }),
        versionSwitch(situation, this.#actions),
      ],
      h(
        "div",
        { class: "figures" },
        figures(message.stats ?? {}),
        !reply && h("span", { class: "author" }, message.model),
      ),
    );
  }

  /**
   * @param {Message} message
   * @param {boolean} isThinking
   */
  #showThinking({ reasoning = "", stats }, isThinking) {
    this.#reasoning = reasoning;
    this.#thinking.hidden = !reasoning.trim();
    const time = stats?.thinking_seconds;
    const lastLine = reasoning.slice(-300).trimEnd().split("\n").at(-1);
    patch(
      this.#summary,
      icon("next"),
      h(
        "span",
        {},
        isThinking ? "Thinking…" : time === undefined ? "Thoughts" : `Thought for ${duration(time)}`,
      ),
      isThinking && h("span", { class: "glimpse", "aria-hidden": "true" }, h("span", {}, lastLine)),
    );
    this.#showThought();
  }

  #showThought() {
    if (this.#thinking.open) this.#thought.show(this.#reasoning);
  }
}
