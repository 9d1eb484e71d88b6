// Text and attachments that are being written: a new message, or an edit of an old one.

import { h, patch } from "../base/dom.js";
import { chooseFiles } from "../base/files.js";
import { messageOf } from "../base/format.js";
import { Signal } from "../base/signal.js";
import { readAttachment } from "../data/attachments.js";
import { attachmentList } from "./attachments.js";
import { iconButton } from "./controls.js";
import { notify } from "./notices.js";

/** @import { Attachment } from "../data/conversation.js" */
/** @typedef {{content: string, attachments?: Attachment[]}} Content */

/** There, Enter starts a line, and focusing a field raises the keyboard. */
export const touchScreen = matchMedia("(pointer: coarse)");

export class Draft {
  changed = new Signal();
  /** @type {Attachment[]} */
  attachments = [];
  #list = h("div");
  #filesBeingRead = 0;
  #submit;

  attachButton = iconButton("attach", "Attach files", () =>
    chooseFiles({ multiple: true }, (files) => this.attach(files)),
  );
  text = h("textarea", {
    rows: 1,
    oninput: () => this.#update(),
    onkeydown: (/** @type {KeyboardEvent} */ event) => this.#takeKey(event),
    onpaste: (/** @type {ClipboardEvent} */ event) => this.#paste(event),
  });
  /** chat.css sizes it by an unseen copy of the text. */
  #sizer = h("div", { class: "sizer" }, this.text);
  element = h("div", {}, this.#list, this.#sizer);

  /**
   * @param {string} label
   * @param {() => void} submit
   */
  constructor(label, submit) {
    this.text.setAttribute("aria-label", label);
    this.#submit = submit;
  }

  get isReady() {
    return this.#filesBeingRead === 0 && (this.text.value.trim() !== "" || this.attachments.length > 0);
  }

  /** @returns {Content} */
  get value() {
    // Spaces at the start stay, for pasted code.
    const content = this.text.value.replace(/^\s*\n/, "").trimEnd();
    return this.attachments.length > 0 ? { content, attachments: this.attachments } : { content };
  }

  set value({ content, attachments = [] }) {
    this.text.value = content;
    this.attachments = attachments;
    this.#update();
  }

  /** @param {File[]} files */
  async attach(files) {
    this.#filesBeingRead += files.length;
    this.#update();
    for (const file of files) {
      try {
        const attachment = await readAttachment(file);
        this.attachments = [...this.attachments, attachment];
      } catch (error) {
        notify(messageOf(error), "error");
      }
      --this.#filesBeingRead;
      this.#update();
    }
    if (!touchScreen.matches) this.text.focus();
  }

  /** @param {Attachment} attachment */
  #remove(attachment) {
    this.attachments = this.attachments.filter((other) => other !== attachment);
    this.#update();
    this.text.focus();
  }

  /** @param {KeyboardEvent} event */
  #takeKey(event) {
    // Safari ends a composition before it reports the Enter that did so, with the code 229.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
    if (touchScreen.matches && !event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    this.#submit();
  }

  /** @param {ClipboardEvent} event */
  #paste(event) {
    const { files, types } = event.clipboardData ?? new DataTransfer();
    // A spreadsheet or a word processor adds a picture of the text that was copied.
    if (files.length === 0 || (types.includes("text/plain") && types.includes("text/html"))) return;
    event.preventDefault();
    this.attach([...files]);
  }

  #update() {
    this.#sizer.dataset.text = this.text.value.slice(0, 10_000);
    patch(
      this.#list,
      attachmentList(this.attachments, (attachment) => this.#remove(attachment)),
    );
    this.changed.emit();
  }
}
